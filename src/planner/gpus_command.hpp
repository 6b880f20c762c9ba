#pragma once

#include <string>
#include <vector>

#include "core/cli/options.hpp"
#include "core/error.hpp"
#include "core/json/json.hpp"
#include "hardware/catalogue.hpp"

namespace plumbline::inline planner {

/// --catalogue, for every command that names a GPU.
Option catalogue_option();

/// Reads its files into the catalogue. Call it before any GPU is looked up. Throws InputError.
void read_catalogue_option(const Arguments& arguments);

/// `planner gpus`, given the words after it.
ExitStatus run_gpus(const std::vector<std::string>& words);

/// What it prints with --json.
Json to_document(const Catalogue& devices);

}  // namespace plumbline::inline planner
