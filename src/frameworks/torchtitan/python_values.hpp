#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "core/json/json.hpp"

namespace plumbline::inline frameworks {

/// The key that has the dotted name of a call or an unknown variable, such as "Trainer.Config". A name that
/// was imported from a module has that in `python_module_key`.
constexpr const char* python_name_key = "@";
constexpr const char* python_module_key = "@module";

struct PythonResult {
  Json returned;
  /// The function's variables when it returned.
  Json variables;
};

/// Follows a function of straight-line Python without running anything: its assignments, its arithmetic on
/// whole numbers, and its calls of the file's other functions. Any other call becomes an object of its
/// arguments, whose positional ones have the keys "0", "1" and so on. An empty `function` means the file's
/// only one. Throws InputError, naming the line of anything else, such as a loop or a condition.
PythonResult follow_python_function(const std::string& text, const std::string& source,
                                    const std::string& function);

}  // namespace plumbline::inline frameworks
