#pragma once

#include <filesystem>
#include <functional>

#include "frameworks/shell/state.hpp"

namespace plumbline::inline frameworks {

struct ShellCommand {
  /// Expanded. Those of `bash -c` are the words before it, then the inner command's.
  ShellWords words;
  std::string place;
  /// What leads to it.
  ShellGuesses guesses;
  /// Those of the watched variables that are set.
  ShellEnvironment variables;
};

/// What a bash script may run when started with no arguments in an empty environment.
struct ShellTrace {
  /// Those of every path.
  std::vector<ShellCommand> commands;
  /// For each path that reaches the end: the words of the variables that hold flags.
  std::vector<ShellCommand> endings;
  std::set<std::string> variables_read;
  /// What the reading rests on, and what it passed over.
  std::vector<std::string> notes;
};

struct ShellPremises {
  /// The text is a list of words, and not a script.
  bool is_list = false;
  /// Variables that keep these values, whatever the script assigns. "1" and so on are its arguments.
  ShellEnvironment pinned;
  ShellWords watched;
  /// What is set at the start of the script, or of one in a here-document, given the words that submit it.
  std::function<ShellEnvironment(std::string_view script, const ShellWords& submitter)> environment_of =
      [](auto&&...) { return ShellEnvironment(); };
};

/// Takes both ways at each condition that only running the script would decide. It starts no process and
/// writes nothing. Throws InputError for what bash would not take, or what could change any part of a launch.
ShellTrace trace_shell_script(std::string_view text, const std::filesystem::path& file,
                              const ShellPremises& premises = {});

}  // namespace plumbline::inline frameworks
