#include "planner/plan/launch.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "planner/plan/model_notes.hpp"

namespace plumbline::inline planner {

Translation translate(Job& job, const Framework& framework, const std::optional<GpuSpec>& gpu,
                      std::vector<std::string>& notes) {
  Translation translation = framework.config->translate(job, framework, gpu, notes);
  translation.format = framework.config;
  append_range(notes, model_notes(job.model));
  if (const auto settings =
          job.library->computes_whole_model ? job.model.unmodelled : left_out_of_blocks(job.model);
      !settings.empty()) {
    notes.push_back(fmt::format("The estimate leaves out: {}.", join(settings, "; ")));
  }
  if (translation.obstacle && (job.library != &native_layers || gpu)) {
    notes.push_back(*translation.obstacle + ". So no arguments would train what is estimated here.");
  }
  return translation;
}

Translation for_plan(Translation translation, const Job& job, const UniformLayout& layout) {
  if (!translation.obstacle) {
    translation.obstacle = translation.format->find_obstacle(job, layout);
  }
  return translation;
}

std::optional<std::string> read_framework_option(const Arguments& arguments, const JobRequest& job) {
  auto label = arguments.has("framework") ? arguments.text("framework") : job.framework;
  if (label && !find_framework(*label)) {
    if (const auto nearest = nearest_name(*label, framework_names())) {
      throw InputError("--framework {} is not known; did you mean {}? For other software, use general",
                       printable(*label), *nearest);
    }
  }
  return label;
}

void check_scriptable(const Job& job, const Translation& translation, const std::string& option) {
  if (!translation.untranslated.empty()) {
    throw InputError("--{0} would not train {1}: {2}. Leave --{0} out, or change that with --set", option,
                     printable(job.model.name), translation.omission);
  }
  if (translation.obstacle) {
    throw InputError("the {} of --{} would not start: {}. Change that, or leave --{} out",
                     option == "sbatch" ? "script" : "files", option, *translation.obstacle, option);
  }
}

Json launch_json(const Job& job, const std::optional<UniformLayout>& layout, const Translation& translation) {
  const auto obstacle = layout ? for_plan(translation, job, *layout).obstacle : translation.obstacle;
  Json launch = config_json(
      *translation.format,
      obstacle || !layout ? std::nullopt : std::optional(Launch{job, *layout, translation.devices_per_node}));
  launch["megatron_obstacle"] = obstacle ? Json(*obstacle) : Json();
  return launch;
}

std::string launch_text(const std::string& subject, const Job& job, const UniformLayout& layout,
                        const Translation& translation) {
  if (const auto obstacle = for_plan(translation, job, layout).obstacle) {
    // An obstacle to the whole job is already among the notes.
    return translation.obstacle ? ""
                                : fmt::format("\n{}, so no arguments would train {}.\n", *obstacle, subject);
  }
  return config_text(*translation.format, subject, {job, layout, translation.devices_per_node});
}

}  // namespace plumbline::inline planner
