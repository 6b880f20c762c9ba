#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/cli/options.hpp"

namespace plumbline::inline core {

/// The command's own options, then --version and --help.
std::vector<Option> all_options(const Command& command);
/// An option's name and its aliases, without dashes.
std::vector<std::string> names_of(const Option& option);

/// The answer to --help=FORM: `man` is a manual page, and `options` a line for each name with what its value
/// stands for.
std::string help_in_form(const Command& command, const std::string& form);

constexpr std::string_view asks_for_commands = "--help=commands";
/// Prints a program's commands, one on a line, and returns its exit status.
int list_commands(std::string_view program, const std::vector<std::string>& commands);

}  // namespace plumbline::inline core
