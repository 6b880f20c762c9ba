#include "frameworks/megatron/read_job.hpp"

#include <algorithm>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/files/files.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "frameworks/megatron/hybrid_pattern.hpp"
#include "frameworks/megatron/launchers.hpp"
#include "frameworks/megatron/library.hpp"
#include "frameworks/megatron/logged_run.hpp"
#include "frameworks/megatron/read_steps.hpp"
#include "frameworks/shell/gaps.hpp"
#include "workload/architecture/config_edits.hpp"
#include "workload/architecture/model_config.hpp"
#include "workload/image_options.hpp"
#include "workload/layout/switch_list.hpp"

namespace plumbline::inline frameworks {
namespace {

void apply_edit(MegatronSettings& settings, const std::string& edit) {
  const auto [key, value] = split_edit(edit);
  const std::string flag = megatron_flag_name(key);
  const std::string word = lower_case(value);
  if (word == "false" || word == "none") {
    settings.erase(flag);
  } else {
    settings.set(flag, word == "true" ? std::vector<std::string>() : split(without_gap_marks(value), ' '));
  }
  if (flag == "vocab-size") {
    settings.erase("padded-vocab-size");
  }
}

void check_edit_was_used(const MegatronSettings& settings, const std::string& edit) {
  const std::string key = split_edit(edit).first;
  const std::vector<std::string> read = settings.flags_asked_for();
  if (!contains(read, megatron_flag_name(key))) {
    const auto nearest = nearest_name(megatron_flag_name(key), read);
    throw InputError(
        "--set {} would have no effect on {}; {}it takes a variable of the script, or a flag of Megatron-LM, "
        "as in num-layers=8",
        printable(key), settings.source(),
        nearest ? fmt::format("did you mean {}? Here ", *nearest) : "here ");
  }
}

/// The options that change a model have the names of Megatron's flags.
void override_model_flags(MegatronSettings& settings, const Arguments& overrides) {
  constexpr double highest_rate = 0.99;
  for (const char* name : {"hidden-dropout", "attention-dropout"}) {
    if (overrides.number(name, 0, highest_rate)) {
      settings.set(name, overrides.texts(name));
    }
  }
  if (const char* name = "make-vocab-size-divisible-by"; overrides.integer(name, 1, 1 << 20)) {
    settings.set(name, overrides.texts(name));
    if (settings.has("vocab-size")) {
      settings.erase("padded-vocab-size");
    }
  }
}

/// The job's options, with only these values for --set.
Arguments with_edits(const Arguments& overrides, const std::vector<std::string>& edits) {
  Arguments::Values values;
  for (const Option& option : job_options()) {
    if (option.name == "set" ? !edits.empty() : overrides.has(option.name)) {
      values[option.name] = option.name == "set" ? edits : overrides.texts(option.name);
    }
  }
  return {std::move(values), {}};
}

Architecture named_model(MegatronSettings& settings, const std::string& name,
                         const std::vector<std::string>& edits) {
  Architecture model = load_model(name, edits);
  read_dropout_and_padding(settings, model);
  check_architecture(model, settings.source());
  if (settings.has("num-layers") || settings.has("hidden-size")) {
    settings.note("--model replaces the model that its flags describe");
  }
  ignore_model_flags(settings);
  return model;
}

/// Fixes every open choice to Megatron-LM's default, so that it is neither searched nor given ours.
void fix_the_rest(JobRequest& request, const Architecture& model, MegatronSettings& settings) {
  LayoutSpace& space = request.layouts;
  const UniformLayout layout = fixed_layout(model, space);
  space.tp = layout.tp;
  space.pp = layout.pp;
  space.cp = layout.cp;
  space.ep = layout.ep;
  space.micro_batch = layout.micro_batch;
  space.recompute = layout.recompute;
  space.keeps_even_split = true;
  space.context_exchange = layout.context_exchange;
  space.overlap_tensor_parallel = layout.overlaps.tensor_parallel;
  space.overlap_gradient_reduction = layout.overlaps.gradient_reduction;
  space.overlap_weight_gather = layout.overlaps.weight_gather;
  space.overlap_pipeline = layout.overlaps.pipeline;
  space.etp = !model.has_experts() ? std::nullopt : std::optional(layout.expert_tp());
  if (!space.split.pattern && !space.layers_per_chunk) {
    space.vpp = layout.vpp;
  }
  if (!request.global_batch && request.devices) {
    const int64_t replicas = *request.devices / checked_product({layout.tp, layout.cp, layout.pp});
    request.global_batch = layout.micro_batch * std::max<int64_t>(replicas, 1);
    settings.note(
        fmt::format("there is no --global-batch-size, so Megatron-LM takes {}", *request.global_batch));
  }
}

/// Each release of Megatron-LM, and each of its kinds of CUDA graph, takes other combinations of switches. So
/// a file's switch that breaks our rules is left out with a warning. The user's own option is still refused.
void drop_unmodelled_switches(JobRequest& request, const Arguments& overrides, MegatronSettings& settings) {
  Job job{.model = request.model.value(),
          .precision = request.precision.value_or(DataType::bf16),
          .library = &megatron_layers(),
          .mtp_layers = request.mtp_layers};
  job.fp8_recipe = request.fp8_recipe.value_or(job.fp8_recipe);
  job.capacity = request.capacity;
  LayoutSpace& space = request.layouts;
  UniformLayout layout = fixed_layout(job.model, space);
  const bool gives_dispatcher =
      overrides.has("moe-token-dispatcher-type") || overrides.has("moe-flex-dispatcher-backend");
  std::vector<std::string> names;
  for (const auto& [option, name, violation] : drop_refused_switches(job, layout, find_switch_violation)) {
    if (overrides.has(option) || (option == "dispatcher" && gives_dispatcher)) {
      continue;
    }
    names.push_back(fmt::format("{} ({})", name, violation.substr(0, violation.find(';'))));
    if (option == "dispatcher") {
      space.dispatcher = Dispatcher::all_to_all;
    } else if (option == "cuda-graph-scope") {
      space.graphs = layout.tuning.graphs;
    } else if (option == "offload-modules") {
      space.offloaded_modules = OffloadModules();
    } else if (option == "cpu-offloading-num-layers") {
      space.offloaded_layers = 0;
    } else if (option == "overlap-moe-expert-parallel-comm") {
      space.overlap_expert_exchange = false;
    } else if (option == "moe-shared-expert-overlap") {
      space.overlap_shared_expert = false;
    } else {
      space.delay_weight_gradients = false;
    }
  }
  if (!names.empty()) {
    settings.note("beside its other flags, these affect memory or time, and are not modelled: " +
                  join(names, ", "));
  }
}

}  // namespace

NotedJobRequest read_megatron_job(MegatronSettings settings, const Arguments& overrides,
                                  const std::vector<std::string>& edits) {
  const Launcher launcher = settings.launcher;
  if (launcher.kind == Launcher::unknown && !overrides.has("framework")) {
    throw InputError(
        "{} launches {}, whose defaults are not known. If they are Megatron-LM's, add --framework megatron; "
        "otherwise give the job as options",
        settings.source(), printable(launcher.name));
  }
  auto model_name = overrides.text("model");
  if (launcher.kind == Launcher::swift && settings.has("model") && !model_name) {
    model_name = settings.text("model");
  }
  std::vector<std::string> flag_edits;
  std::vector<std::string> config_edits;
  for (const std::string& edit : edits) {
    // No config key has a hyphen.
    if (model_name && split_edit(edit).first.find('-') == npos) {
      config_edits.push_back(edit);
    } else {
      apply_edit(settings, flag_edits.emplace_back(edit));
    }
  }
  if (launcher.kind == Launcher::swift_trainer) {
    return read_swift_trainer(settings, with_edits(overrides, config_edits));
  }
  restate_for_megatron(settings);
  override_model_flags(settings, overrides);
  Architecture model =
      model_name ? named_model(settings, *model_name, config_edits) : read_megatron_model(settings);
  restate_hybrid_layout(settings, model);
  read_routing_groups(overrides, model);
  read_images(overrides, model);
  const Arguments options = merged_options(settings, overrides);
  JobRequest request;
  try {
    request = read_job_request(options);
    fix_the_rest(request, model, settings);
  } catch (const InputError& error) {
    throw InputError("with the arguments of {}: {}", settings.source(), error.what());
  }
  // A RoPE model has no position table, so the user may ask about a longer sequence.
  if (!model_name && model.rotary && overrides.has("seq-length")) {
    model.max_positions = std::max(model.max_positions, request.sequence.value_or(0));
  }
  request.model = std::move(model);
  if (launcher.kind == Launcher::megatron_deepspeed) {
    request.framework = "megatron-deepspeed";
  }
  drop_unmodelled_switches(request, overrides, settings);
  note_unmodelled_flags(settings, request);
  for (const std::string& edit : flag_edits) {
    check_edit_was_used(settings, edit);
  }
  return {std::move(request), std::move(settings.notes())};
}

std::string read_megatron_text(const std::filesystem::path& file) { return read_text_file(file, gibibyte); }

NotedJobRequest read_megatron_file(const std::filesystem::path& file, const Arguments& overrides) {
  const std::string text = read_megatron_text(file);
  std::vector<std::string> edits = overrides.texts("set");
  MegatronSettings settings =
      is_training_log(text) ? read_logged_settings(text, file) : read_launch_script(text, file, edits);
  return read_megatron_job(std::move(settings), overrides, edits);
}

}  // namespace plumbline::inline frameworks
