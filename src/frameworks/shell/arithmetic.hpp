#pragma once

#include "frameworks/shell/state.hpp"

namespace plumbline::inline frameworks {

/// The value of an expression whose `$` are already expanded: a number, or a gap. It follows + - * / % **,
/// comparisons, ! && ||, brackets, and an assignment or step that stands first. Throws InputError where bash
/// would fail.
std::string shell_arithmetic(ShellState& state, const std::string& expression);

}  // namespace plumbline::inline frameworks
