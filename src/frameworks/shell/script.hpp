#pragma once

#include <filesystem>
#include <functional>

#include "frameworks/shell/state.hpp"

namespace plumbline::inline frameworks {

struct ShellCommand {
  /// The expanded words. Under `bash -c`, they are the words before it and then the inner command's.
  ShellWords words;
  std::string place;
  /// The outcomes of the undecided conditions that lead to this command.
  ShellGuesses guesses;
  /// The values of the watched variables.
  ShellEnvironment variables;
};

/// What a bash script may run when started with no arguments in an empty environment.
struct ShellTrace {
  /// The commands of all paths through the script.
  std::vector<ShellCommand> commands;
  /// For each path that reaches the end: the words of the variables that hold flags.
  std::vector<ShellCommand> endings;
  std::set<std::string> variables_read;
  /// The assumptions that were made, and the constructs that were skipped.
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

/// Follows both branches of each condition that only running the script would decide. It starts no process
/// and writes nothing. Throws InputError for invalid bash, and for constructs that could change any part of a
/// launch.
ShellTrace trace_shell_script(std::string_view text, const std::filesystem::path& file,
                              const ShellPremises& premises = {});

}  // namespace plumbline::inline frameworks
