#include "planner/plan/model_notes.hpp"

#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "core/units.hpp"
#include "workload/lora_targets.hpp"
#include "workload/step.hpp"

namespace plumbline::inline planner {
namespace {

std::string tower_note(const Architecture& model) {
  const VisionTower& tower = model.vision;
  const auto parameters = vision_parameter_count(model);
  if (!parameters) {
    return "This is for text alone, without the vision tower, which cannot be estimated.";
  }
  if (!tower.has_images()) {
    return fmt::format("This is for text alone; --images-per-sample adds the vision tower's {} parameters.",
                       format_count(*parameters));
  }
  const std::string size =
      tower.merged_side > 0 ? fmt::format(" of {}x{}", tower.images.width, tower.images.height) : "";
  return fmt::format("The {} vision tower ({} parameters) makes {} tokens a sample from {}{}.",
                     tower.is_frozen ? "frozen" : "trained", format_count(*parameters),
                     tower.images.count * image_sizes(tower).tokens, counted(tower.images.count, "image"),
                     size);
}

}  // namespace

std::vector<std::string> model_notes(const Architecture& model) {
  std::vector<std::string> notes;
  if (model.vision.exists()) {
    notes.push_back(tower_note(model));
  }
  if (const std::vector<std::string> parts = estimated_with_stand_ins(model); !parts.empty()) {
    notes.push_back(
        fmt::format("Estimated from stand-in kernels, and not validated: {}.", join(parts, "; ")));
  }
  return notes;
}

Json model_notes_json(const Architecture& model) {
  const VisionTower& tower = model.vision;
  const auto parameters = vision_parameter_count(model);
  return {{"vision_parameters", parameters ? Json(*parameters) : Json()},
          {"images_per_sample", tower.images.count},
          {"tokens_per_image", tower.has_images() ? Json(image_sizes(tower).tokens) : Json()},
          {"is_vision_tower_frozen", tower.is_frozen},
          {"estimated_with_stand_ins", estimated_with_stand_ins(model)}};
}

std::vector<std::string> training_phrases(const Job& job) {
  std::vector<std::string> phrases;
  const auto add_if = [&](bool applies, std::string phrase) {
    if (applies) {
      phrases.push_back(std::move(phrase));
    }
  };
  add_if(job.is_fine_tuning(), summary(job.fine_tuning, std::ssize(job.model.frozen_layers)));
  add_if(job.library->engine != nullptr && job.tensor_type() != DataType::fp32,
         fmt::format("weights in {}", to_string(job.fp32_weights ? DataType::fp32 : job.tensor_type())));
  add_if(job.document_length > 0, fmt::format("documents of {}", job.document_length));
  add_if(job.optimizer_kind == OptimizerKind::muon, "Muon");
  add_if(job.optimizer_kind == OptimizerKind::adam8bit, "8-bit Adam");
  add_if(job.offloads_weights, "weights on the host");
  return phrases;
}

Json training_json(const Job& job) {
  const FineTuning& tuning = job.fine_tuning;
  return {{"trainable_parameters", trainable_parameter_count(job)},
          {"lora_rank", tuning.has_lora() ? Json(tuning.lora_rank) : Json()},
          {"lora_targets", tuning.has_lora() ? Json(lora_target_names(job)) : Json()},
          {"qlora", tuning.is_quantised},
          {"document_length", job.document_length > 0 ? Json(job.document_length) : Json()}};
}

std::vector<std::string> framework_notes(const Problem& problem, bool has_times) {
  const Framework& framework = problem.framework;
  std::vector<std::string> notes;
  if (!problem.cluster.is_gpu) {
    return notes;
  }
  if (!framework.is_memory_modelled) {
    notes.push_back(fmt::format(
        "The memory of {} is not modelled or validated, so nothing is said to fit. The figures are those of "
        "Megatron-LM's layers, and nanotron's published runs hold up to 1.9 times those.",
        framework.name));
  } else if (!framework.is_memory_validated) {
    notes.push_back(fmt::format("The memory of {} has not been validated against its runs.", framework.name));
  }
  if (problem.job.fine_tuning.is_quantised && problem.job.model.has_experts()) {
    notes.emplace_back(
        "QLoRA leaves the experts in 16 bits, since they are not linear layers in Transformers 5.");
  }
  if (has_times && !framework.is_fitted && problem.job.library->engine != nullptr) {
    notes.push_back(
        fmt::format("Times under {} have not been validated against runs on GPUs.", framework.name));
  }
  return notes;
}

std::optional<bool> verdict_on_fit(const Problem& problem, bool estimate_fits) {
  const bool is_known = !estimate_fits || !problem.cluster.is_gpu || problem.framework.is_memory_modelled;
  return is_known ? std::optional(estimate_fits) : std::nullopt;
}

}  // namespace plumbline::inline planner
