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

/// Adds the files of --catalogue to the catalogue. Call it before any GPU is looked up. Throws InputError.
void read_catalogue_option(const Arguments& arguments);

/// Runs `planner gpus` with the words that follow it.
ExitStatus run_gpus(const std::vector<std::string>& words);

/// The document that `planner gpus --json` prints.
Json to_document(const Catalogue& devices);

}  // namespace plumbline::inline planner
