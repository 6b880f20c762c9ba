#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/shell/variables.hpp"

namespace plumbline {

struct ShellCommand {
  /// Expanded, and never empty. Those of `bash -c` are the words before it, then the inner command's.
  ShellWords words;
  int64_t line = 0;
};

/// What a bash script would run when started with no arguments in an empty environment.
struct ShellTrace {
  std::vector<ShellCommand> commands;
  /// As they are at the end, in the order of their first assignment.
  std::vector<std::pair<std::string, ShellWords>> variables;
  std::set<std::string> variables_read;
  /// The here-documents that were read as scripts, expanded.
  std::string inner_scripts;
  /// Where the reading had to choose, and the choice may matter.
  std::vector<std::string> doubts;
};

struct ShellPremises {
  /// Variables that are set at the start.
  std::map<std::string, std::string> environment;
  /// Variables that keep these values, whatever the script assigns.
  std::map<std::string, std::string> pinned;
  /// The answer taken for a condition that only running the script could decide.
  bool undecided_holds = false;
};

/// Follows assignments, conditions, loops, functions, `source`, `eval`, `bash -c` and here-documents. It
/// starts no process and writes nothing. Throws InputError for text that bash would not take either.
ShellTrace trace_shell_script(std::string_view text, const std::filesystem::path& file,
                              const ShellPremises& premises = {});

/// Throws InputError for more text than a trace follows.
void check_script_size(size_t bytes, const std::filesystem::path& file);

}  // namespace plumbline
