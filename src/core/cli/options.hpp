#pragma once

#include <string>
#include <vector>

#include "core/cli/arguments.hpp"

namespace plumbline::inline core {

enum class OptionKind {
  flag,      ///< takes no value
  value,     ///< one value, given once
  repeated,  ///< one value each time that it is given
  list,      ///< one or more values
};

struct Option {
  /// Without dashes. `-` and `_` are the same, and a one-letter name takes one dash or two.
  std::string name;
  OptionKind kind = OptionKind::flag;
  std::string value_name;
  std::string help;
  std::vector<std::string> aliases;
};

/// The one table behind a command's parsing and help. Every command also has --help and --version.
struct Command {
  std::string name;
  std::string summary;
  /// How the help shows the positional arguments, such as "FILE.h5...". Empty if the command takes none.
  std::string positional;
  std::vector<Option> options;
  std::vector<std::string> examples;
};

/// Throws InputError, suggesting the nearest option for an unknown one. Prefixes never match.
Arguments parse_arguments(const Command& command, const std::vector<std::string>& words);

std::string help_text(const Command& command);

}  // namespace plumbline::inline core
