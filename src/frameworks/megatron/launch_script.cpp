#include "frameworks/megatron/read_steps.hpp"

#include <algorithm>
#include <ranges>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "frameworks/megatron/launchers.hpp"
#include "frameworks/shell/script.hpp"
#include "frameworks/shell/syntax.hpp"
#include "workload/architecture/config_edits.hpp"

namespace plumbline::inline frameworks {
namespace {

/// This pseudo-variable carries sbatch's options to the launch. No script can use its name.
constexpr const char* sbatch_variable = "#SBATCH";

using Count = std::optional<int64_t>;

/// The last value of an option that fits one of `names`, given as "--name value", "--name=value" or
/// "-Nvalue".
std::optional<std::string> option_value(const ShellWords& words, std::string_view names) {
  std::optional<std::string> value;
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    const size_t end = word.starts_with("--") ? word.find_first_of("= ") : word == "-np" ? npos : 2;
    if (fits_any(word.substr(0, end), names) && (end < word.size() || index + 1 < words.size())) {
      value = end < word.size() ? word.substr(end + (word.starts_with("--") ? 1 : 0)) : words[index + 1];
    }
  }
  return value;
}

/// Reads the count from "8", "h100:8", "gpu:h100:8" or torchrun's "2:8".
Count count_in(const std::optional<std::string>& value) {
  const Count count = value ? to_integer(value->substr(value->rfind(':') + 1)) : Count();
  return count && *count >= 1 && *count <= most_devices ? count : Count();
}

Count times(Count left, Count right) { return left && right ? Count(*left * *right) : Count(); }
Count either(Count first, Count second) { return first ? first : second; }

struct Allocation {
  Count nodes;
  Count tasks;
  Count tasks_per_node;
  Count gpus;
  Count gpus_per_node;
};

Allocation slurm_allocation(const ShellWords& words) {
  const auto count = [&](std::string_view names) { return count_in(option_value(words, names)); };
  Allocation asked{.nodes = count("--nodes -N"), .tasks_per_node = count("--ntasks-per-node")};
  asked.tasks = either(count("--ntasks -n"), times(asked.nodes, asked.tasks_per_node));
  asked.gpus_per_node =
      either(count("--gpus-per-node --gres"), times(asked.tasks_per_node, count("--gpus-per-task")));
  asked.gpus = either(count("--gpus -G"), times(asked.nodes, asked.gpus_per_node));
  return asked;
}

bool runs(const ShellWords& words, std::string_view programs) {
  return std::ranges::any_of(
      words, [&](auto& word) { return fits_any(word.substr(word.rfind('/') + 1), programs); });
}

/// The variables that follow from the script's #SBATCH lines, and from the command that submits it.
ShellEnvironment slurm_environment(std::string_view script, const ShellWords& submitter) {
  ShellWords words;
  for (std::string line : split(script, '\n')) {
    std::ranges::replace(line, '\t', ' ');
    const ShellWords fields = split(line.substr(0, line.find(" #", line.find('#'))), ' ');
    // sbatch reads no further than the first command.
    if (!fields.empty() && !fields[0].starts_with('#')) {
      break;
    }
    words.insert(words.end(), line.starts_with("#SBATCH") ? fields.begin() + 1 : fields.end(), fields.end());
  }
  words.insert(words.end(), runs(submitter, "sbatch") ? submitter.begin() : submitter.end(), submitter.end());
  if (words.empty()) {
    return {};
  }
  const Allocation asked = slurm_allocation(words);
  ShellEnvironment environment{{sbatch_variable, join(words, " ")},
                               {"SLURM_JOB_ID", "1" + Gap{Gap::text, "sbatch", "line 1"}.spelled()}};
  for (const auto& [name, count] :
       {std::pair("SLURM_NNODES", asked.nodes), std::pair("SLURM_JOB_NUM_NODES", asked.nodes),
        std::pair("SLURM_NTASKS", asked.tasks), std::pair("SLURM_NTASKS_PER_NODE", asked.tasks_per_node),
        std::pair("SLURM_GPUS_ON_NODE", asked.gpus_per_node),
        std::pair("SLURM_GPUS_PER_NODE", asked.gpus_per_node)}) {
    if (count) {
      environment[name] = std::to_string(*count);
    }
  }
  return environment;
}

/// Returns the index of the training program, which follows the launchers' words.
size_t program_position(const ShellWords& command) {
  if (const size_t swift = swift_position(command); swift < command.size()) {
    return swift;
  }
  const auto is_program = [](const std::string& word) { return fits_any(without_gaps(word), "[!-]*.py"); };
  if (const auto program = std::ranges::find_if(command, is_program); program != command.end()) {
    return static_cast<size_t>(program - command.begin());
  }
  // The program is a variable or a module: it is the word that no launcher's option takes as its value.
  for (size_t index = 1; index + 1 < command.size() && !command[0].starts_with('-'); ++index) {
    const std::string& before = command[index - 1];
    const bool is_value = before.starts_with('-') && before != "-m" && before.find('=') == std::string::npos;
    if (!is_value && !command[index].starts_with('-') && command[index + 1].starts_with("--") &&
        !option_value({command.begin() + static_cast<ptrdiff_t>(index), command.end()}, "--nproc?per?node")) {
      return index;
    }
  }
  return 0;
}

/// Sets `world-size` and `gpus-per-node` where the script tells them. `variables` holds WORLD_SIZE and
/// `sbatch_variable`.
void add_devices(const ShellWords& launchers, const ShellEnvironment& variables, MegatronSettings& settings) {
  const ShellWords words = with_unset_values(launchers);
  ShellWords slurm_words = split(variables.at(sbatch_variable), ' ');
  slurm_words.insert(slurm_words.end(),
                     runs(words, "srun sbatch mpirun mpiexec") ? words.begin() : words.end(), words.end());
  const Allocation slurm = slurm_allocation(slurm_words);
  const auto processes = option_value(words, "--nproc?per?node --num?gpus");
  const auto nodes = option_value(words, "--nnodes --num?nodes");
  // torchrun takes "gpu" and "auto" for all that there are.
  const Count per_node = either(count_in(processes), either(slurm.gpus_per_node, slurm.tasks_per_node));
  std::string deciding = option_value(slurm_words, "--nodes -N").value_or("") +
                         option_value(slurm_words, "--ntasks* -n -np --np").value_or("");
  Count world;
  if (processes || runs(words, "torchrun torch.distributed.*")) {
    world = times(processes ? per_node : Count(1), nodes ? count_in(nodes) : Count(1));
    deciding = processes.value_or("") + nodes.value_or("");
  } else if (runs(words, "mpirun mpiexec")) {
    world = either(count_in(option_value(words, "-np --np -n")), slurm.tasks);
  } else {
    // A wrapper may start a process for each GPU from one task.
    world = slurm.tasks && slurm.tasks != slurm.nodes ? slurm.tasks : either(slurm.gpus, slurm.tasks);
    world = either(world, count_in(variables.at("WORLD_SIZE")));
  }
  deciding += words.empty() || (processes && nodes) ? "" : hidden_flags({words.begin() + 1, words.end()});
  if (world || has_gap(deciding)) {
    settings.set("world-size", {has_gap(deciding) ? deciding : std::to_string(*world)});
  }
  if (per_node && !has_gap(processes.value_or(""))) {
    settings.set("gpus-per-node", {std::to_string(*per_node)});
  }
}

/// ms-swift starts torchrun itself, from these variables.
void add_swift_devices(const ShellEnvironment& variables, MegatronSettings& settings) {
  const auto value_of = [&](const char* name) {
    const std::string value = without_gaps(variables.at(name));
    return value.empty() ? "1" : value;
  };
  const Count per_node = count_in(value_of("NPROC_PER_NODE"));
  const Count world = times(per_node, count_in(value_of("NNODES")));
  settings.erase("gpus-per-node");
  settings.set("world-size",
               {world ? std::to_string(*world) : value_of("NPROC_PER_NODE") + value_of("NNODES")});
  if (per_node && world != per_node) {
    settings.set("gpus-per-node", {std::to_string(*per_node)});
  }
}

/// Every Megatron-LM run has at least one of these flags, and no launcher has any.
bool holds_megatron_flags(const ShellCommand& command) {
  return swift_position(command.words) < command.words.size() ||
         std::ranges::any_of(
             command.words,
             [](const std::string& word) {
               return fits_any(
                   megatron_flag_in(word),
                   "num-layers hidden-size seq-length micro-batch-size [tp]*-model-parallel-size");
             });
}

bool runs_pretraining(const ShellCommand& command) {
  const std::string line = without_gaps(join(command.words, " "));
  return fits_any(line, "*python*pretrain*.py?* *torchrun*pretrain*.py?*") &&
         (holds_megatron_flags(command) || is_unknown(line.substr(line.rfind(".py"))));
}

/// The lines that are neither blank nor comments, without their indentation.
std::string code_of(std::string_view text) {
  std::string code;
  for (const std::string& line : split(text, '\n')) {
    const size_t start = line.find_first_not_of(" \t");
    code += start == npos || line[start] == '#' ? "" : line.substr(start) + "\n";
  }
  return code;
}

/// Word processors and chat programs turn -- into a dash and curl the quotes, and such a flag would be lost.
void refuse_typeset_flags(const ShellCommand& command, const std::string& source) {
  for (const std::string& word : command.words) {
    if (fits_any(word, "–[-a-z]* —[-a-z]* −[-a-z]* -–[-a-z]* “-[-a-z]* ‘-[-a-z]*")) {
      throw InputError("{}, {}: the command's word {:.60} has a typeset dash or quote; type it as -- or \"",
                       source, command.place, without_gaps(word, Gap::words));
    }
  }
}

MegatronSettings settings_of(const ShellCommand& launch, const std::string& source) {
  refuse_typeset_flags(launch, source);
  const auto program = launch.words.begin() + static_cast<ptrdiff_t>(program_position(launch.words));
  const std::string name = std::filesystem::path(without_gaps(*program, Gap::words)).filename();
  if (name.ends_with(".py") && fits_any(name, "*bert* *_t5* *vlm* *multimodal* *mimo* *retro* *vision*")) {
    throw InputError(
        "{} launches {}, and only decoder-only language models (pretrain_gpt.py and pretrain_hybrid.py) are "
        "supported",
        source, printable(name));
  }
  MegatronSettings settings(source, MegatronSettings::Origin::script);
  settings.add_words({program, launch.words.end()});
  settings.launcher = launcher_of({program, launch.words.end()}, settings);
  if (fits_any(name, "*mamba*.py *hybrid*.py")) {
    settings.set("is-hybrid-model", {});
  } else if (const auto flags = settings.unread();
             name == "pretrain_gpt.py" &&
             (flags.contains("hybrid-layer-pattern") || flags.contains("hybrid-override-pattern"))) {
    throw InputError(
        "{} gives a hybrid pattern to pretrain_gpt.py, which does not build it; launch pretrain_hybrid.py",
        source);
  }
  // Megatron has no flag for tf32.
  if (const std::string& tf32 = launch.variables.at("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"); tf32 == "1") {
    settings.set("allow-tf32", {});
  }
  if (swift_position(launch.words) < launch.words.size()) {
    add_swift_devices(launch.variables, settings);
  } else {
    add_devices({launch.words.begin(), program}, launch.variables, settings);
  }
  return settings;
}

/// Explains why two launches differ, for an error message.
std::string fork_between(const ShellCommand& first, const ShellCommand& second) {
  std::set<std::string> places;
  for (const auto& [place, holds] : first.guesses) {
    if (second.guesses.contains({place, !holds})) {
      places.insert(place);
    }
  }
  return places.empty()
             ? fmt::format("differs between the launches on {} and {}", first.place, second.place)
             : fmt::format("depends on the condition on {}, which only running the script would decide",
                           join({places.begin(), places.end()}, " or "));
}

/// Names the last program that looks like a trainer's, for a script without Megatron-LM's flags.
void refuse_other_trainer(const std::vector<ShellCommand>& commands, const std::string& source) {
  for (const ShellCommand& command : commands | std::views::reverse) {
    const auto named = std::ranges::find_if(command.words, [](const std::string& word) {
      const std::string name = std::filesystem::path(without_gaps(word, Gap::words)).filename();
      return !fits_any(name, "*pretrain*") && fits_any(name,
                                                       "*train*.py *sft*.py *finetun*.py verl.* openrlhf* "
                                                       "torchtitan.* llamafactory-cli axolotl* trl tune");
    });
    if (named != command.words.end() && !runs(command.words, "pip* git cp echo")) {
      throw InputError(
          "{} launches {}, which holds no Megatron-LM arguments, and whose own are not read from a script; "
          "give "
          "its YAML, JSON or TOML to --config, or the job as options",
          source, printable(without_gaps(*named, Gap::words)));
    }
  }
}

std::vector<ShellCommand> launches_of(ShellTrace& trace, const std::string& code, const std::string& source) {
  std::vector<ShellCommand> launches;
  const bool pretrains = std::ranges::any_of(trace.commands, runs_pretraining);
  std::ranges::copy_if(trace.commands, std::back_inserter(launches),
                       pretrains ? runs_pretraining : holds_megatron_flags);
  // A file may only set variables, for another script to use.
  if (launches.empty() && !fits_any(code, "*.py* *torchrun*") &&
      std::ranges::any_of(trace.endings, holds_megatron_flags)) {
    trace.notes.emplace_back("it launches nothing, so the flags in its variables are read");
    return trace.endings;
  }
  if (launches.empty()) {
    std::ranges::for_each(trace.commands, [&](auto& command) { refuse_typeset_flags(command, source); });
    refuse_other_trainer(trace.commands, source);
    throw InputError(
        "{} holds no Megatron-LM arguments, such as --num-layers, that it reaches; give the script that has "
        "them, or the run's log, or add --set NAME=VALUE{}{}",
        source, trace.notes.empty() ? "" : ". Note that ", join(trace.notes, "; "));
  }
  return launches;
}

/// A line that starts with a flag was meant for the command before it.
void doubt_dropped_lines(const std::vector<ShellCommand>& commands, MegatronSettings& settings) {
  for (size_t index = 1; index < commands.size(); ++index) {
    if (commands[index].words[0].starts_with("--")) {
      refuse_typeset_flags(commands[index], settings.source());
      const bool has_space = fits_any(commands[index - 1].words.back(), "*[[:blank:]]");
      const std::string reason = fmt::format(
          "is on {}, which bash would drop, since {}", commands[index].place,
          has_space ? "a space follows the backslash before it" : "no backslash joins it to the launch");
      std::ranges::for_each(commands[index].words,
                            [&](auto& word) { settings.doubt(megatron_flag_in(word), reason); });
      settings.note(printable(without_gaps(commands[index].words[0], Gap::words)) + " " + reason);
    }
  }
}

}  // namespace

MegatronSettings read_launch_script(std::string_view text, const std::filesystem::path& file,
                                    std::vector<std::string>& edits) {
  if (text.size() > 2 * mebibyte) {
    throw InputError(
        "{} is more than 2 MiB of script; give a file with just the arguments, or a log that has their table",
        file.string());
  }
  const std::string code = code_of(text);
  ShellPremises premises{.is_list = code.starts_with("--"),
                         .watched = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "WORLD_SIZE", "NPROC_PER_NODE",
                                     "NNODES", sbatch_variable},
                         .environment_of = slurm_environment};
  for (const std::string& edit : edits) {
    auto [name, value] = split_edit(edit);
    premises.pinned[name] = without_gap_marks(value);
  }
  ShellTrace trace = trace_shell_script(text, file, premises);
  std::erase_if(edits, [&](auto& edit) { return trace.variables_read.contains(split_edit(edit).first); });

  const std::vector<ShellCommand> launches = launches_of(trace, code, file);
  MegatronSettings settings = settings_of(launches[0], file);
  for (const ShellCommand& other : launches) {
    settings.doubt_differences(settings_of(other, file), fork_between(launches[0], other));
  }
  std::set<std::string> unset;
  for (const Gap& gap : gaps_in(join(launches[0].words, ""), Gap::unset)) {
    unset.insert(gap.described());
  }
  if (!unset.empty()) {
    trace.notes.push_back("its launch is read with nothing in " + join({unset.begin(), unset.end()}, ", "));
  }
  std::erase_if(trace.notes, [](const std::string& note) { return note.starts_with("it may exit"); });
  std::ranges::for_each(trace.notes, [&](const std::string& note) { settings.note(note); });
  doubt_dropped_lines(trace.commands, settings);
  return settings;
}

}  // namespace plumbline::inline frameworks
