#include "planner/plan/launch.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.hpp"
#include "core/lists.hpp"
#include "core/text.hpp"
#include "frameworks/megatron/arguments.hpp"
#include "frameworks/megatron/library.hpp"

namespace plumbline::inline planner {
namespace {

constexpr const char* refused_loss =
    "Megatron-LM refuses --cross-entropy-fusion-impl te as unstable, before release 0.21 or Transformer "
    "Engine 2.19";

std::optional<std::string> find_obstacle(const Job& job, const std::optional<GpuSpec>& gpu) {
  if (job.loss == LossKernel::transformer_engine) {
    return refused_loss;
  }
  if (job.fused_attention && (job.tensor_type() == DataType::fp32 || (gpu && !gpu->has_bf16))) {
    return "Transformer Engine has fused attention only in 16 bits, and on GPUs from Ampere on";
  }
  // Grouped GEMMs came with bf16. No one flag turns them off in all releases.
  if (job.model.has_experts() && gpu && !gpu->has_bf16) {
    return fmt::format("Megatron-LM refuses grouped GEMMs for experts on a GPU before Ampere, such as {}",
                       gpu->name);
  }
  return std::nullopt;
}

std::string lack_of(const std::vector<std::string>& settings) {
  return "Megatron-LM's arguments do not express " + printable(join(settings, "; "));
}

}  // namespace

std::optional<std::string> find_layout_obstacle(Job job, const UniformLayout& layout) {
  if (!contains(default_framework(true).schedules, layout.schedule)) {
    return fmt::format("Megatron-LM has no {} schedule", layout.schedule_name());
  }
  const bool has_passed_its_rules = std::exchange(job.library, &megatron_layers()) == &megatron_layers();
  const auto violation = has_passed_its_rules ? std::nullopt : find_violation(job, layout);
  return violation ? std::optional("Megatron-LM refuses this layout (" + *violation + ")") : std::nullopt;
}

Translation translate(Job& job, const Framework& framework, const std::optional<GpuSpec>& gpu,
                      std::vector<std::string>& notes) {
  Translation translation{untranslated_settings(job.model), find_obstacle(job, gpu)};
  const bool has_megatron_layers = job.library == &megatron_layers();
  if (!translation.untranslated.empty() && has_megatron_layers &&
      framework.is_limited_to_megatron_arguments) {
    job.model = as_megatron_trains(job.model);
    notes.push_back(lack_of(translation.untranslated) +
                    ". So they train a different model, and these figures are that model's. --framework "
                    "megatron-bridge estimates the model as it is.");
  } else if (!translation.untranslated.empty()) {
    translation.obstacle = lack_of(translation.untranslated);
  }
  if (const auto settings =
          job.library->computes_whole_model ? job.model.unmodelled : left_out_of_blocks(job.model);
      !settings.empty()) {
    notes.push_back(fmt::format("The estimate leaves out: {}.", join(settings, "; ")));
  }
  if (translation.obstacle && (has_megatron_layers || gpu)) {
    notes.push_back(*translation.obstacle + ". So no arguments would train what is estimated here.");
  }
  if (job.fp8_recipe != Fp8Recipe::delayed) {
    notes.push_back(
        fmt::format("The fp8 recipe is {}, which is estimated as if it were delayed; see --fp8-recipe.",
                    to_string(job.fp8_recipe)));
  }
  return translation;
}

std::optional<std::string> read_framework_option(const Arguments& arguments) {
  auto label = arguments.text("framework");
  if (label && !find_framework(*label)) {
    if (const auto nearest = nearest_name(*label, framework_names())) {
      throw InputError("--framework {} is not known; did you mean {}? For other software, use general",
                       printable(*label), *nearest);
    }
  }
  return label;
}

void check_scriptable(const Job& job, const Translation& translation) {
  if (!translation.untranslated.empty()) {
    throw InputError("--sbatch would not train {}: {}. Leave --sbatch out, or change that with --set",
                     printable(job.model.name), lack_of(translation.untranslated));
  }
  if (translation.obstacle) {
    throw InputError("the script of --sbatch would not start: {}. Change that, or leave --sbatch out",
                     *translation.obstacle);
  }
}

void check_launchable(const Job& job) {
  if (job.library == &megatron_layers() && job.loss == LossKernel::transformer_engine) {
    throw InputError(
        "{}; plan with native, or without --cross-entropy-loss-fusion. `planner predict` and `planner "
        "memory` still "
        "estimate a run that used it",
        refused_loss);
  }
}

Json launch_json(const Job& job, const std::optional<UniformLayout>& layout) {
  Json launch{{"megatron_args", Json::array()}, {"megatron_environment", Json::object()}};
  if (layout && !find_layout_obstacle(job, *layout)) {
    launch["megatron_args"] = megatron_arguments(job, *layout);
    for (const auto& [name, value] : megatron_environment(job, *layout)) {
      launch["megatron_environment"][name] = value ? Json(*value) : Json();
    }
  }
  return launch;
}

std::string launch_text(const std::string& subject, const Job& job, const UniformLayout& layout) {
  if (const auto obstacle = find_layout_obstacle(job, layout)) {
    return fmt::format("\n{}, so no arguments would train {}.\n", *obstacle, subject);
  }
  const std::vector<std::string> words = megatron_arguments(job, layout);
  std::string text;
  for (const EnvironmentSetting& setting : megatron_environment(job, layout)) {
    text += fmt::format("{}  {}\n", text.empty() ? "\nThe environment that the arguments below need\n" : "",
                        to_command(setting));
  }
  text += fmt::format("\nMegatron-LM arguments for {}\n ", subject);
  size_t column = 1;
  for (size_t index = 0; index < words.size(); ++index) {
    std::string argument = " " + words[index];
    while (index + 1 < words.size() && !words[index + 1].starts_with("--")) {
      argument += " " + shell_quoted(words[++index]);
    }
    if (column + argument.size() + 2 > report_width) {
      text += " \\\n ";
      column = 1;
    }
    text += argument;
    column += argument.size();
  }
  return text + "\n";
}

}  // namespace plumbline::inline planner
