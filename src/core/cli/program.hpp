#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/cli/options.hpp"
#include "core/error.hpp"

namespace plumbline::inline core {

std::string_view plumbline_version();

/// Writes to standard output. Throws RunError if that fails, so that a cut-off answer never exits 0.
void print_answer(std::string_view text);

/// Writes one line to standard error, where progress, warnings and errors go.
void print_note(std::string_view line);

/// Prints the help or the version if the arguments ask for one, and says whether they did.
bool answered_help_or_version(const Command& command, const Arguments& arguments);

/// The exception being handled, as an Error. Call it only inside a catch block.
Error current_error();

/// Prints an error as the one line that `program` ends with, and returns its exit status.
int report_error(std::string_view program, const Error& error);

/// The body of a `main`: turns an exception into one message and its exit status.
int run_program(std::string_view program, const std::function<ExitStatus()>& body);

}  // namespace plumbline::inline core
