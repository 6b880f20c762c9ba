#pragma once

#include <string>
#include <vector>

#include "core/cli/options.hpp"
#include "gguf_fit/report/answer.hpp"

namespace plumbline::inline gguf_fit {

Command fit_command();
/// Takes the GPUs only from --gpu-memory or --gpu, and opens no file. Throws InputError.
FitRequest read_fit_request(const Arguments& arguments);
/// Warns of options that may not mean what their user thinks.
void add_command_line_warnings(const Arguments& arguments, FitResult& result);
/// `planner fit`, given the words after it.
ExitStatus run_fit(const std::vector<std::string>& words);

}  // namespace plumbline::inline gguf_fit
