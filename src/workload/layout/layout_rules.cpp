// The rules that a layout must meet for its step to be described. They follow Megatron-LM's checks.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/counts.hpp"
#include "core/text.hpp"
#include "workload/architecture/layer_spec.hpp"
#include "workload/engine.hpp"
#include "workload/layout/cuts.hpp"
#include "workload/layout/layout.hpp"
#include "workload/layout/layout_space.hpp"

namespace plumbline::inline workload {
namespace {

using Violation = std::optional<std::string>;

/// Names the sorted `values` on either side of `wanted`, as in "4 or 8".
std::string nearest_among(const std::vector<int64_t>& values, int64_t wanted) {
  const auto above = std::upper_bound(values.begin(), values.end(), wanted);
  if (above == values.begin() || above == values.end()) {
    return std::to_string(above == values.end() ? values.back() : values.front());
  }
  return fmt::format("{} or {}", *(above - 1), *above);
}

std::string nearest_divisors(int64_t whole, int64_t wanted) { return nearest_among(divisors(whole), wanted); }

std::string nearest_multiples(int64_t unit, int64_t wanted) {
  const int64_t above = round_up(wanted, unit);
  return above > unit ? fmt::format("{} or {}", above, above - unit) : std::to_string(above);
}

/// The first size that TP cannot split, with the words for it.
std::optional<SplitSize> find_unsplit_size(const Architecture& model, int64_t tp, bool splits_experts) {
  std::vector<SplitSize> sizes = mixer_sizes_split_by_tp(model, tp);
  // Everything divides a size of 0, which stands for a part that the model lacks.
  sizes.insert(sizes.end(),
               {{model.has_dense_mlp() ? model.mlp_width : 0, "MLP width of {}"},
                {model.has_experts() && splits_experts ? model.experts.width : 0, "experts' width of {}"},
                {model.has_experts() ? model.experts.shared_width : 0, "shared expert's width of {}"}});
  const auto found = std::ranges::find_if(sizes, [&](const SplitSize& each) { return each.size % tp != 0; });
  return found == sizes.end() ? std::nullopt : std::optional(*found);
}

Violation check_tp(const Architecture& model, int64_t tp, bool splits_experts) {
  const auto size = find_unsplit_size(model, tp, splits_experts);
  if (!size) {
    return std::nullopt;
  }
  std::vector<int64_t> valid = divisors(model.heads);
  std::erase_if(valid, [&](int64_t other) { return find_unsplit_size(model, other, splits_experts); });
  return fmt::format("TP {} does not divide the {}; use TP {}", tp,
                     fmt::format(fmt::runtime(size->words), size->size), nearest_among(valid, tp));
}

Violation check_widths(const Job& job, const UniformLayout& layout) {
  return check_tp(job.model, layout.tp, !layout.etp);
}

Violation check_experts(const Job& job, const UniformLayout& layout) {
  const Experts& experts = job.model.experts;
  if (!job.model.has_experts()) {
    return layout.ep == 1 ? Violation()
                          : fmt::format("EP {} needs experts, and {} has none; use EP 1", layout.ep,
                                        printable(job.model.name));
  }
  if (experts.count % layout.ep != 0) {
    return fmt::format("EP {} does not divide the {}; use EP {}", layout.ep, counted(experts.count, "expert"),
                       nearest_divisors(experts.count, layout.ep));
  }
  if (experts.width % layout.expert_tp() != 0) {
    return fmt::format("ETP {} does not divide the experts' width of {}; use ETP {}", layout.expert_tp(),
                       experts.width, nearest_divisors(experts.width, layout.expert_tp()));
  }
  // Otherwise every TP rank would send the same tokens.
  const bool stays_in_place =
      job.library->runs_local_experts_in_place && layout.ep == 1 && layout.expert_tp() == layout.tp;
  if (layout.tp > 1 && !layout.sequence_parallel && !stays_in_place) {
    return fmt::format("experts with TP {} need sequence parallelism; turn it on, or use TP 1", layout.tp);
  }
  if (!job.library->splits_expert_biases && experts_have_bias(job.model) && layout.expert_tp() > 1) {
    return fmt::format("experts that have biases cannot be split by ETP {}; use --etp 1", layout.expert_tp());
  }
  return std::nullopt;
}

Violation check_split_kinds(const Job& /*job*/, const UniformLayout& layout) {
  const LayerSplit& split = layout.split;
  const bool has_counts = split.first_stage_layers || split.last_stage_layers;
  const bool has_accounting = split.counts_embedding || split.counts_loss;
  if (split.pattern && (has_counts || has_accounting)) {
    return "a pipeline layout already places every layer; leave out the first- and last-stage counts and the "
           "--account-for flags";
  }
  if (has_counts && has_accounting) {
    return "first- and last-stage counts exclude the --account-for flags; keep one kind";
  }
  if (has_counts && layout.pp == 1) {
    return "a first- or last-stage layer count needs PP above 1; leave it out, or raise PP";
  }
  if (layout.vpp > 1 && layout.pp == 1) {
    return fmt::format("{} needs PP above 1; raise PP, or do not interleave",
                       split.pattern ? "a layout of several stages" : fmt::format("VPP {}", layout.vpp));
  }
  return std::nullopt;
}

Violation check_pattern(const Job& job, const UniformLayout& layout, const PipelinePattern& pattern) {
  const int64_t chunks = std::ssize(pattern.layers);
  if (chunks % layout.pp != 0) {
    return fmt::format("the pipeline layout has {}, which PP {} does not divide; use PP {}",
                       counted(chunks, "stage"), layout.pp, nearest_divisors(chunks, layout.pp));
  }
  if (chunks != layout.pp * layout.vpp) {
    return fmt::format("the pipeline layout has {}, so PP {} gives VPP {} and not {}",
                       counted(chunks, "stage"), layout.pp, chunks / layout.pp, layout.vpp);
  }
  const int64_t layers = std::accumulate(pattern.layers.begin(), pattern.layers.end(), int64_t{0});
  if (layers != job.model.layers) {
    return fmt::format("the pipeline layout has {}, and the model {}; '{}' would do",
                       counted(layers, "layer"), job.model.layers,
                       to_string(accepted_pattern(job, balanced_pattern(job.model.layers, chunks).layers)));
  }
  if (pattern.mtp_layers != job.mtp_layers) {
    return fmt::format("the pipeline layout has {} (m), and --mtp-num-layers is {}; make them agree",
                       counted(pattern.mtp_layers, "MTP layer"), job.mtp_layers);
  }
  if (pattern.mtp_layers > 0 && pattern.mtp_chunk < chunks - layout.pp) {
    return fmt::format(
        "MTP layers must be in the last chunk of a pipeline rank; move "
        "them to the layout's last {}",
        counted(layout.pp, "stage"));
  }
  return std::nullopt;
}

Violation check_end_counts(const Job& job, const UniformLayout& layout) {
  int64_t ranks = layout.pp;
  int64_t layers = job.model.layers;
  for (const auto& count : {layout.split.first_stage_layers, layout.split.last_stage_layers}) {
    if (count && (*count < 1 || *count % layout.vpp != 0)) {
      return fmt::format("an end stage of {} cannot be cut into VPP {} equal chunks; use {}",
                         counted(*count, "layer"), layout.vpp,
                         nearest_multiples(layout.vpp, std::max<int64_t>(*count, 1)));
    }
    ranks -= count ? 1 : 0;
    layers -= count.value_or(0);
  }
  const int64_t given = job.model.layers - layers;
  if (ranks == 0) {
    return layers == 0 ? Violation()
                       : fmt::format(
                             "the first and last stages are all of PP 2, and hold {} layers; make "
                             "their counts add up to the model's {}",
                             given, job.model.layers);
  }
  const int64_t chunks = ranks * layout.vpp;
  if (layers > 0 && layers % chunks == 0) {
    return std::nullopt;
  }
  std::vector<int64_t> totals;
  for (int64_t total = job.model.layers - chunks; total >= (layout.pp - ranks) * layout.vpp;
       total -= chunks) {
    totals.push_back(total);
  }
  std::reverse(totals.begin(), totals.end());
  return fmt::format("the end stages' {} leave {} of the model's {} to share equally among {}; {}",
                     counted(given, "layer"), std::max<int64_t>(layers, 0), job.model.layers,
                     counted(chunks, layout.vpp > 1 ? "other chunk" : "other stage"),
                     totals.empty() || job.model.layers % layout.vpp != 0
                         ? "lower PP or VPP"
                         : "give the ends " + nearest_among(totals, given) + " in all");
}

Violation check_even_split(const Job& job, const UniformLayout& layout) {
  const int64_t ends = (layout.split.counts_embedding ? 1 : 0) + (layout.split.counts_loss ? 1 : 0);
  const int64_t layers = job.model.layers + ends;
  const int64_t chunks = layout.pp * layout.vpp;
  if (layers % chunks == 0) {
    return std::nullopt;
  }
  std::string remedy = layers % layout.pp != 0 ? "PP " + nearest_divisors(layers, layout.pp)
                                               : "VPP " + nearest_divisors(layers / layout.pp, layout.vpp);
  if (ends != 2 && (job.model.layers + 2) % chunks == 0) {
    remedy += ", or --account-for-embedding-in-pipeline-split with --account-for-loss-in-pipeline-split";
  } else if (chunks <= job.model.layers + 2) {
    remedy += fmt::format(", or --pipeline-model-parallel-layout '{}'{}",
                          to_string(accepted_pattern(job, balanced_pattern(job.model.layers, chunks).layers)),
                          layout.vpp > 1 ? " in place of VPP" : "");
  }
  return fmt::format("PP {}{} does not divide the {}{}; use {}", layout.pp,
                     layout.vpp > 1 ? fmt::format(" x VPP {}", layout.vpp) : "",
                     counted(job.model.layers, "layer"),
                     ends > 0 ? " and " + counted(ends, "counted end") : "", remedy);
}

Violation check_split(const Job& job, const UniformLayout& layout) {
  if (layout.split.pattern) {
    return check_pattern(job, layout, *layout.split.pattern);
  }
  return layout.split.first_stage_layers || layout.split.last_stage_layers ? check_end_counts(job, layout)
                                                                           : check_even_split(job, layout);
}

Violation check_devices(const Job& /*job*/, const UniformLayout& layout) {
  const int64_t dense = checked_product({layout.tp, layout.cp, layout.pp});
  // Megatron-LM makes the experts' groups for a dense model too.
  const int64_t expert = checked_product({layout.expert_tp(), layout.ep, layout.pp});
  if (layout.devices % dense == 0 && layout.devices % expert == 0) {
    return std::nullopt;
  }
  const std::string degrees =
      layout.devices % dense != 0
          ? fmt::format("TP {}{}", layout.tp, layout.cp > 1 ? fmt::format(" x CP {}", layout.cp) : "")
          : fmt::format("ETP {}{} x EP {}", layout.expert_tp(),
                        !layout.etp && layout.tp > 1 ? " (TP's, without --etp)" : "", layout.ep);
  return fmt::format(
      "{} x PP {} does not divide the {}; use other degrees, or --gpus {}", degrees, layout.pp,
      counted(layout.devices, "device"),
      nearest_multiples(checked_product({dense / std::gcd(dense, expert), expert}), layout.devices));
}

Violation check_replicas(const Job& job, const UniformLayout& layout) {
  if (layout.replicas == 1) {
    return std::nullopt;
  }
  if (job.library->engine == nullptr || !job.library->engine->is_fsdp ||
      layout.sharding < Sharding::gradients) {
    return "--dp-replicate is for FSDP2; use --zero 3 under --framework torchtitan or transformers, or leave "
           "it out";
  }
  const int64_t whole = std::gcd(layout.dp(), layout.devices / layout.pp / (layout.ep * layout.expert_tp()));
  if (whole % layout.replicas != 0) {
    return fmt::format("--dp-replicate {} does not divide the {} that hold the same weights; use {}",
                       layout.replicas, counted(whole, "data-parallel rank"),
                       nearest_divisors(whole, layout.replicas));
  }
  return std::nullopt;
}

Violation check_job_alone(const Job& job, const UniformLayout& /*layout*/) { return find_violation(job); }

Violation check_sequence(const Job& job, const UniformLayout& layout) {
  // Each context-parallel rank takes one early and one late piece, so that causal work is even.
  const int64_t pieces = layout.cp > 1 ? 2 * layout.cp : 1;
  const int64_t parts = layout.cp * (layout.sequence_parallel ? layout.tp : 1);
  if (job.sequence % pieces == 0 && job.sequence % parts == 0) {
    return std::nullopt;
  }
  const std::string need = job.sequence % pieces != 0
                               ? fmt::format("context parallelism needs 2 x CP {}", layout.cp)
                               : fmt::format("sequence parallelism needs TP {}{}", layout.tp,
                                             layout.cp > 1 ? fmt::format(" x CP {}", layout.cp) : "");
  return fmt::format("{} to divide the sequence of {}; use --seq-length {}", need, job.sequence,
                     nearest_multiples(std::lcm(pieces, parts), job.sequence));
}

Violation check_context(const Job& job, const UniformLayout& layout) {
  if (layout.cp > 1 && !job.fused_attention) {
    return "context parallelism needs fused attention; use --attention-backend fused, or CP 1";
  }
  for (const MixerLayers& use : job.model.other_mixers) {
    const Mixer& mixer = *use.mixer;
    if (layout.cp > 1 && mixer.split_by_cp == nullptr) {
      return fmt::format("{} layers have no context parallelism; use CP 1", mixer.title());
    }
    for (const auto& [size, words] :
         layout.cp > 1 ? mixer.split_by_cp(job.model, layout.tp) : std::vector<SplitSize>()) {
      if (size % layout.cp != 0) {
        return fmt::format("CP {} does not divide the {}; use CP {}", layout.cp,
                           fmt::format(fmt::runtime(words), size), nearest_divisors(size, layout.cp));
      }
    }
  }
  const int64_t kv_heads = std::max<int64_t>(job.model.kv_heads / layout.tp, 1);
  const bool attends =
      has_plain_attention(job.model) ||
      std::ranges::any_of(job.model.other_mixers, &Mixer::has_attention, &MixerLayers::mixer);
  if (attends && layout.context_exchange == ContextExchange::all_to_all && kv_heads % layout.cp != 0) {
    const ContextExchange usual = default_context_exchange(job.model);
    return fmt::format("--cp-comm-type a2a{} needs CP {} to divide the {} of a TP rank; use CP {}{}",
                       usual == layout.context_exchange ? ", the only one for attention sinks," : "",
                       layout.cp, counted(kv_heads, "key/value head"), nearest_divisors(kv_heads, layout.cp),
                       usual == layout.context_exchange ? "" : fmt::format(", or {}", to_string(usual)));
  }
  return std::nullopt;
}

Violation check_batch(const Job& job, const UniformLayout& layout) {
  const int64_t samples_at_once = layout.micro_batch * layout.dp();
  if (job.global_batch % samples_at_once != 0) {
    return fmt::format(
        "the global batch of {} is no multiple of DP {} x micro-batch {}; use --global-batch-size {}",
        job.global_batch, layout.dp(), layout.micro_batch,
        nearest_multiples(samples_at_once, job.global_batch));
  }
  const auto violation = layout.schedule->find_violation(layout.pipeline(job.global_batch / samples_at_once),
                                                         layout.overlaps.pipeline);
  if (!violation || violation->micro_batch_multiple == 0) {
    return violation ? Violation(violation->rule) : std::nullopt;
  }
  return fmt::format("{}; use --global-batch-size {}", violation->rule,
                     nearest_multiples(checked_product({violation->micro_batch_multiple, samples_at_once}),
                                       job.global_batch));
}

Violation check_recompute(const Job& job, const UniformLayout& layout) {
  const Recompute& recompute = layout.recompute;
  const bool has_method = recompute.method != RecomputeMethod::unset;
  if (job.library->engine == nullptr &&
      (recompute.modules.per_op || recompute.method == RecomputeMethod::every)) {
    return fmt::format("{} has no {}; use --framework torchtitan, or another recompute", job.library->name,
                       has_method ? "--recompute-method every" : "--recompute-modules per_op");
  }
  if (recompute.granularity == RecomputeGranularity::full) {
    if (!has_method || recompute.layers < 1) {
      return "full recompute needs a method and a layer count; the usual ones are --recompute-method uniform "
             "--recompute-num-layers 1";
    }
    if (job.mtp_layers > 0 && recompute.method == RecomputeMethod::uniform && recompute.layers > 1) {
      return "MTP layers can be recomputed only one at a time; use --recompute-num-layers 1";
    }
    return std::nullopt;
  }
  if (has_method || recompute.layers > 0) {
    return "--recompute-method and --recompute-num-layers are for --recompute-granularity full; leave them "
           "out, or ask for that";
  }
  if (recompute.modules.mla_up_proj && job.model.latent.kv_rank == 0) {
    return fmt::format(
        "mla_up_proj needs latent attention, and {} has none; leave it out of --recompute-modules",
        printable(job.model.name));
  }
  if ((recompute.modules.gdn || recompute.modules.gdn_norm_out) &&
      job.model.use_of(delta_net_mixer()) == nullptr) {
    return fmt::format("{} needs Gated DeltaNet layers, and {} has none; leave it out of --recompute-modules",
                       recompute.modules.gdn ? "gdn" : "gdn_norm_out", printable(job.model.name));
  }
  if (recompute.modules.gdn && recompute.modules.gdn_norm_out) {
    return "gdn already recomputes what gdn_norm_out does; keep one of them in --recompute-modules";
  }
  return std::nullopt;
}

Violation check_switches(const Job& job, const UniformLayout& layout) {
  if (layout.overlaps.tensor_parallel && !layout.sequence_parallel) {
    return "--tp-comm-overlap needs sequence parallelism; turn that on, or leave it out";
  }
  if (layout.overlaps.weight_gather && !layout.overlaps.gradient_reduction) {
    return "--overlap-param-gather needs --overlap-grad-reduce; add that, or leave it out";
  }
  const char* needs_sharding = layout.overlaps.weight_gather   ? "--overlap-param-gather"
                               : job.optimizer.precision_aware ? "--use-precision-aware-optimizer"
                               : job.fp8_weights               ? "--fp8-param-gather"
                                                               : nullptr;
  if (needs_sharding != nullptr && layout.sharding == Sharding::none && job.library->engine == nullptr) {
    return fmt::format("{} needs the distributed optimizer; turn that on, or leave it out", needs_sharding);
  }
  return std::nullopt;
}

Violation check_native_switches(const Job& job, const UniformLayout& layout) {
  const Tuning& tuning = layout.tuning;
  const char* lacking = tuning.dispatcher != Dispatcher::all_to_all ? "--dispatcher but alltoall"
                        : layout.overlaps.expert_exchange           ? "--overlap-moe-expert-parallel-comm"
                        : layout.overlaps.shared_expert             ? "--moe-shared-expert-overlap"
                        : tuning.graphs.any()                       ? "--cuda-graph-scope"
                        : tuning.offloaded_modules.any()            ? "--offload-modules"
                        : tuning.offloaded_layers > 0               ? "--cpu-offloading-num-layers"
                                                                    : nullptr;
  if (lacking == nullptr || job.library != &native_layers) {
    return std::nullopt;
  }
  return fmt::format(
      "Plumbline's own layers have no {}; leave it out, or plan for GPUs under --framework megatron",
      lacking);
}

Violation check_expert_overlap(const Job& /*job*/, const UniformLayout& layout) {
  const Overlaps& overlaps = layout.overlaps;
  if (!overlaps.expert_exchange) {
    return overlaps.delayed_weight_gradients
               ? Violation(
                     "--delay-wgrad-compute needs --overlap-moe-expert-parallel-comm; add that, or leave it "
                     "out")
               : std::nullopt;
  }
  if (layout.ep == 1) {
    return "--overlap-moe-expert-parallel-comm needs EP above 1; raise EP, or leave it out";
  }
  if (layout.pp > 1 && layout.vpp == 1) {
    return "in a pipeline, --overlap-moe-expert-parallel-comm needs interleaving; use --vpp 2 or more, or "
           "leave it out";
  }
  if (layout.recompute.granularity == RecomputeGranularity::full || layout.recompute.modules.moe) {
    return "--overlap-moe-expert-parallel-comm excludes full recompute and that of moe; recompute moe_act in "
           "their place, or leave it out";
  }
  if (overlaps.shared_expert) {
    return "--overlap-moe-expert-parallel-comm excludes --moe-shared-expert-overlap; keep one";
  }
  return std::nullopt;
}

Violation check_tuning_values(const Job& job, const UniformLayout& layout) {
  const Tuning& tuning = layout.tuning;
  if (tuning.dispatcher != Dispatcher::all_to_all &&
      (!job.model.has_experts() || (layout.ep == 1 && layout.expert_tp() == 1))) {
    return fmt::format(
        "the {} dispatcher needs experts on several ranks; raise EP, or use --dispatcher alltoall",
        to_string(tuning.dispatcher));
  }
  if (tuning.graphs.full_iteration && tuning.graphs != GraphScopes{.full_iteration = true}) {
    return "the CUDA graph of full_iteration holds every other scope; give it alone to --cuda-graph-scope";
  }
  if (tuning.offloaded_layers > 0 && tuning.offloaded_layers >= job.model.layers) {
    return fmt::format(
        "the last layer's activations cannot be offloaded; use --cpu-offloading-num-layers {} or less",
        job.model.layers - 1);
  }
  return std::nullopt;
}

struct ShapeRule {
  Violation (*check)(const Job&, const UniformLayout&);
  /// The options that a user would change to satisfy it.
  std::vector<std::string> options;
};

/// Each rule may assume that the rules before it hold.
const std::vector<ShapeRule>& shape_rules() {
  static const std::vector<std::string> split{"pipeline-model-parallel-layout",
                                              "decoder-first-pipeline-num-layers",
                                              "decoder-last-pipeline-num-layers",
                                              "vpp",
                                              "pp",
                                              "account-for-embedding-in-pipeline-split",
                                              "account-for-loss-in-pipeline-split"};
  static const std::vector<ShapeRule> rules{
      {check_widths, {"tp"}},
      {check_experts, {"ep", "etp", "tp", "no-sequence-parallel"}},
      {check_split_kinds, split},
      {check_split, split},
      {check_devices, {"tp", "cp", "ep", "etp", "pp", "gpus"}},
      {check_replicas, {"dp-replicate", "zero-stage"}},
      {check_job_alone, job_rule_options()},
      {check_sequence, {"cp", "seq-length", "tp", "no-sequence-parallel"}},
      {check_context, {"cp", "attention-backend", "cp-comm-type"}},
      {check_batch, {"global-batch-size", "micro-batch-size", "vpp", "pp", "schedule"}},
      {check_recompute,
       {"recompute-modules", "recompute-num-layers", "recompute-method", "recompute-granularity"}},
      {check_switches,
       {"no-distributed-optimizer", "zero-stage", "no-sequence-parallel", "tp-comm-overlap",
        "overlap-param-gather", "use-precision-aware-optimizer", "fp8-param-gather"}},
      {check_native_switches,
       {"framework", "dispatcher", "overlap-moe-expert-parallel-comm", "cuda-graph-scope",
        "offload-modules"}},
      {check_expert_overlap,
       {"overlap-moe-expert-parallel-comm", "delay-wgrad-compute", "vpp", "recompute-granularity"}},
      {check_tuning_values, {"dispatcher", "cuda-graph-scope", "cpu-offloading-num-layers"}}};
  return rules;
}

}  // namespace

std::optional<std::string> find_tp_violation(const Architecture& model, int64_t tp) {
  return check_tp(model, tp, true);
}

std::optional<std::string> find_violation(const Job& job, const UniformLayout& layout) {
  const Violation violation = find_violation_but_cuts(job, layout);
  return violation || layout.pp == 1 ? violation : find_refused_cut(job, pattern_of(job, layout).layers);
}

std::optional<std::string> find_violation_but_cuts(const Job& job, const UniformLayout& layout) {
  const Violation violation = find_shape_violation(job, layout);
  return violation || job.library->find_violation == nullptr ? violation
                                                             : job.library->find_violation(job, layout);
}

std::optional<std::string> find_shape_violation(const Job& job, const UniformLayout& layout) {
  for (const ShapeRule& rule : shape_rules()) {
    if (Violation violation = rule.check(job, layout)) {
      return violation;
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_switch_shape_violation(const Job& job, const UniformLayout& layout) {
  for (const auto check :
       {check_switches, check_native_switches, check_expert_overlap, check_tuning_values}) {
    if (Violation violation = check(job, layout)) {
      return violation;
    }
  }
  return std::nullopt;
}

std::vector<std::string> options_at_fault(const Job& job, const UniformLayout& layout) {
  for (const ShapeRule& rule : shape_rules()) {
    if (rule.check(job, layout)) {
      return rule.options;
    }
  }
  if (find_violation(job, layout)) {
    return {"cp-comm-type", "cp",  "dtype",      "fp8-recipe",       "recompute-modules", "mtp-num-layers",
            "tp",           "etp", "dispatcher", "cuda-graph-scope", "offload-modules",   "optimizer"};
  }
  return {};
}

}  // namespace plumbline::inline workload
