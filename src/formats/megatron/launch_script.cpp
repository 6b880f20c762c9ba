#include "formats/megatron/launch_script.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/megatron/launcher.hpp"
#include "formats/shell/gaps.hpp"
#include "formats/shell/script.hpp"
#include "workload/config_edits.hpp"

namespace plumbline {
namespace {

/// Every run has some of these, and no launcher has any.
bool holds_megatron_flags(const ShellWords& words) {
  MegatronSettings settings("", MegatronSettings::Origin::script);
  settings.add_words(words);
  constexpr auto marks = std::to_array({"num-layers", "hidden-size", "seq-length", "micro-batch-size",
                                        "tensor-model-parallel-size", "pipeline-model-parallel-size"});
  return std::any_of(marks.begin(), marks.end(), [&](const char* flag) { return settings.has(flag); });
}

void append(ShellWords& words, const ShellWords& more) {
  words.insert(words.end(), more.begin(), more.end());
}

bool is_bare_list(std::string_view text) {
  for (const std::string& line : split(text, '\n')) {
    if (const size_t start = line.find_first_not_of(" \t");
        start != std::string::npos && line[start] != '#') {
      return line.compare(start, 2, "--") == 0;
    }
  }
  return false;
}

/// A list needs neither backslashes at its line ends, nor quotes around a layout such as Et|(tt|)*30L.
std::string as_one_command(std::string_view list) {
  std::string command;
  char quote = 0;
  int64_t open_expansions = 0;
  for (size_t at = 0; at < list.size(); ++at) {
    const char letter = list[at];
    const bool is_bare = quote == 0 && open_expansions == 0;
    if (letter == '\\' && quote != '\'') {
      command += list.substr(at++, 2);
    } else if (is_bare && letter == '#' &&
               (at == 0 || std::isspace(static_cast<unsigned char>(list[at - 1])) != 0)) {
      at = std::min(list.find('\n', at), list.size()) - 1;
    } else if (is_bare && letter == '\n') {
      command += " \\\n";
    } else if (quote == 0 && letter == '(' && (open_expansions > 0 || command.ends_with('$'))) {
      ++open_expansions;
      command += letter;
    } else if (is_bare && std::string_view("|()").find(letter) != std::string_view::npos) {
      command += {'\\', letter};
    } else {
      open_expansions -= quote == 0 && letter == ')' ? 1 : 0;
      const bool opens = quote == 0 && (letter == '"' || letter == '\'');
      quote = opens ? letter : (letter == quote ? '\0' : quote);
      command += letter;
    }
  }
  return command + "\n";
}

/// Word processors and chat programs turn -- into a dash and curl the quotes, and such a flag would be lost.
void refuse_typeset_flags(const ShellCommand& command, const std::string& source) {
  for (const std::string& word : command.words) {
    for (const std::string_view mark : {"–", "—", "−", "-–", "“-", "‘-"}) {
      const char next = word.starts_with(mark) ? word[mark.size()] : '\0';
      if (next == '-' || std::islower(static_cast<unsigned char>(next)) != 0) {
        throw InputError(
            "{}, line {}: the command's word {:.60} has a typeset dash or quote; type it as -- or \"", source,
            command.line, word);
      }
    }
  }
}

/// A line that starts with a flag was meant for the command before it.
std::vector<ShellCommand> launches_of(ShellTrace& trace, const std::string& source) {
  std::vector<ShellCommand> commands;
  for (const ShellCommand& command : trace.commands) {
    if (commands.empty() || !command.words[0].starts_with("--")) {
      commands.push_back(command);
      continue;
    }
    if (std::any_of(commands.back().words.begin(), commands.back().words.end(), is_python_program)) {
      trace.doubts.push_back(fmt::format(
          "{}, line {}: no backslash joins this line to the launch, so bash would not pass its flags; "
          "they are read all the same",
          source, command.line));
    }
    append(commands.back().words, command.words);
  }
  for (const ShellCommand& command : commands) {
    // A list of arguments is the first command.
    if (holds_megatron_flags(command.words) || std::ranges::any_of(command.words, is_python_program) ||
        &command == &commands.front()) {
      refuse_typeset_flags(command, source);
    }
  }
  std::erase_if(commands, [](const ShellCommand& command) { return !holds_megatron_flags(command.words); });
  return commands;
}

/// For a file that only sets variables, for another script to use.
ShellWords flags_in_variables(const ShellTrace& trace) {
  ShellWords words;
  for (const auto& [name, values] : trace.variables) {
    std::string text = join(values, " ");
    std::replace_if(
        text.begin(), text.end(), [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
    if (const ShellWords fields = split(text, ' '); !fields.empty() && fields[0].starts_with("--")) {
      append(words, fields);
    }
  }
  return words;
}

ShellWords launch_words(std::string_view text, const std::filesystem::path& file, ShellPremises premises,
                        ShellTrace& trace) {
  // The launch itself may stand behind a test for a file.
  for (const bool undecided_holds : {false, true}) {
    premises.undecided_holds = undecided_holds;
    trace = trace_shell_script(text, file, premises);
    const std::vector<ShellCommand> launches = launches_of(trace, file);
    if (launches.size() > 1) {
      trace.doubts.push_back(fmt::format("{}: it launches {} runs; the first, on line {}, is read",
                                         file.string(), launches.size(), launches[0].line));
    }
    if (!launches.empty()) {
      return launches[0].words;
    }
  }
  premises.undecided_holds = false;
  trace = trace_shell_script(text, file, premises);
  ShellWords words = flags_in_variables(trace);
  if (!holds_megatron_flags(words)) {
    throw InputError(
        "{} holds no Megatron-LM arguments, such as --num-layers; give the script that has them, "
        "or the run's log{}{}",
        file.string(), trace.doubts.empty() ? "" : ". ", join(trace.doubts, ". "));
  }
  trace.doubts.push_back(file.string() + ": it launches nothing, so the flags in its variables are read");
  return words;
}

std::vector<std::string> parameters_of(const ShellTrace& trace) {
  std::vector<std::string> names;
  for (const auto& [name, values] : trace.variables) {
    const std::string value = join(values, " ");
    const bool is_one_gap = first_gap(value) == value;
    if (is_one_gap && std::isdigit(static_cast<unsigned char>(gap_names(value).at(0).at(1))) != 0) {
      names.push_back(name);
    }
  }
  return names;
}

void note_gaps(const ShellWords& arguments, MegatronSettings& settings) {
  std::set<std::string> names;
  for (const std::string& word : arguments) {
    for (const std::string& name : gap_names(word)) {
      names.insert(name);
    }
  }
  if (!names.empty()) {
    settings.note(fmt::format("cannot resolve {}; if one holds flags or sizes, add --set NAME=VALUE",
                              join({names.begin(), names.end()}, ", ")));
  }
}

}  // namespace

MegatronSettings read_launch_script(std::string_view text, const std::filesystem::path& file,
                                    std::vector<std::string>& edits) {
  check_script_size(text.size(), file);
  ShellPremises premises{.environment = slurm_environment(sbatch_directives(text))};
  for (const std::string& edit : edits) {
    auto [name, value] = split_edit(edit);
    premises.pinned[name] = without_gap_marks(value);
  }
  ShellTrace trace;
  const ShellWords words =
      launch_words(is_bare_list(text) ? as_one_command(text) : std::string(text), file, premises, trace);
  std::erase_if(
      edits, [&](const std::string& edit) { return trace.variables_read.contains(split_edit(edit).first); });

  MegatronSettings settings(file, MegatronSettings::Origin::script);
  settings.notes() = trace.doubts;
  settings.set_parameters(parameters_of(trace));
  const auto program = words.begin() + static_cast<ptrdiff_t>(program_position(words));
  const ShellWords arguments(program, words.end());
  settings.add_words(arguments);
  note_gaps(arguments, settings);
  // Megatron has no flag for it.
  if (final_value(trace, "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1") {
    settings.set("allow-tf32", {});
  }
  for (const char* other :
       {"bert", "_t5", "mamba", "hybrid", "vlm", "multimodal", "mimo", "retro", "vision"}) {
    const std::string name = std::filesystem::path(after_gaps(*program)).filename();
    if (is_python_program(name) && name.find(other) != std::string::npos) {
      throw InputError("{} launches {}, and only decoder-only transformers (pretrain_gpt.py) are supported",
                       file.string(), printable(name));
    }
  }
  add_devices({words.begin(), program}, sbatch_directives(std::string(text) + "\n" + trace.inner_scripts),
              trace, settings);
  return settings;
}

}  // namespace plumbline
