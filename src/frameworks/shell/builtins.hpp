#pragma once

#include <span>

#include "frameworks/shell/state.hpp"

// The commands that change the shell's own state, and run no other command.

namespace plumbline::inline frameworks {

/// Follows NAME=value, NAME+=value or NAME=(value...), as written.
void run_assignment(ShellState& state, const std::string& written);

/// Follows a test, arithmetic or a declaration, whose words have rules of their own; false for any other.
bool run_special_form(ShellState& state, std::span<const std::string> written);

/// False if the first of the expanded `words` is no such command.
bool run_builtin(ShellState& state, const ShellWords& words, const ShellStatement& command);

}  // namespace plumbline::inline frameworks
