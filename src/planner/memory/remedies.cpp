#include "planner/memory/memory.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/counts.hpp"
#include "core/units.hpp"
#include "planner/memory/leaner_jobs.hpp"
#include "workload/operations/kernel_facts.hpp"

namespace plumbline::inline planner {
namespace {

using Words = std::vector<std::string>;

constexpr const char* chunk_layers_option = "--num-layers-per-virtual-pipeline-stage";

/// The FLOPs of recomputed GEMMs, divided by those of all other GEMMs.
double recomputed_share(const Step& step) {
  double recomputed_flops = 0;
  double other_flops = 0;
  for (const StageWork& work : step.stages) {
    for (const auto& [block, repeats] : work.distinct_blocks()) {
      for (const auto* pass : {&block->forward, &block->backward}) {
        for (const Operation& operation : *pass) {
          if (const auto* kernel = std::get_if<Kernel>(&operation.work)) {
            (operation.recomputed ? recomputed_flops : other_flops) +=
                static_cast<double>(repeats) * static_cast<double>(describe(*kernel).flops);
          }
        }
      }
    }
  }
  return recomputed_flops / other_flops;
}

RecomputeModules modules_of(const Architecture& model) {
  const bool has_experts = model.has_experts();
  const bool has_latents = model.has_latent_attention();
  const bool has_delta_net = model.use_of(delta_net_mixer()) != nullptr;
  return {.core_attn = true,
          .mlp = model.has_dense_mlp(),
          .moe = has_experts,
          .moe_act = has_experts,
          .shared_experts = has_experts && model.experts.shared_width > 0,
          .layernorm = has_experts || has_latents,
          .mla_up_proj = has_latents,
          .gdn = has_delta_net,
          .gdn_norm_out = has_delta_net};
}

class Advisor {
 public:
  Advisor(const Job& job, const UniformLayout& layout, const FitCheck& check, const JobRequest& asked)
      : job_(job),
        layout_(layout),
        check_(check),
        asked_(asked),
        nearest_{.needed_bytes = check.needed_bytes(job, layout)} {}

  std::vector<Remedy> advise() {
    try_switches();
    try_smaller_micro_batches();
    try_selective_recompute();
    try_fewer_chunks();
    try_moving_layers();
    try_degree("--ep", &UniformLayout::ep, widest_advised, "all-to-alls among more GPUs");
    try_deeper_pipelines();
    try_degree("--tp", &UniformLayout::tp, widest_advised_split, "more TP traffic, and smaller GEMMs");
    try_degree("--cp", &UniformLayout::cp, widest_advised_split, "keys and values sent in every layer");
    try_sharding();
    try_full_recompute();
    try_more_devices();
    try_leaner_jobs();
    return found_.empty() && !nearest_.options.empty() ? std::vector{nearest_} : found_;
  }

 private:
  /// Returns whether the changed run fits, and lists the change if it does.
  bool offer(const Job& job, const UniformLayout& layout, Remedy remedy) {
    if (find_violation(job, layout)) {
      return false;
    }
    remedy.needed_bytes = check_.needed_bytes(job, layout);
    const bool fits = remedy.needed_bytes <= check_.capacity_bytes() && check_.fits(job, layout);
    remedy.fits = fits;
    if (fits) {
      found_.push_back(std::move(remedy));
    } else if (remedy.needed_bytes < nearest_.needed_bytes) {
      nearest_ = std::move(remedy);
    }
    return fits;
  }

  template <typename Value>
  UniformLayout with(Value UniformLayout::* field, Value value) const {
    UniformLayout changed = layout_;
    changed.*field = std::move(value);
    return changed;
  }

  void try_switches() {
    const auto try_job = [&](bool applies, const auto& change, Remedy remedy) {
      if (applies) {
        Job changed = job_;
        change(changed);
        offer(changed, layout_, std::move(remedy));
      }
    };
    if (layout_.tp > 1 && !layout_.sequence_parallel) {
      offer(job_, with(&UniformLayout::sequence_parallel, true),
            {{"--sequence-parallel"}, {"--no-sequence-parallel"}, "nothing"});
    }
    if (layout_.sharding == Sharding::none) {
      offer(job_, with(&UniformLayout::sharding, Sharding::optimizer),
            {{"--use-distributed-optimizer"}, {"--no-distributed-optimizer"}, "nothing"});
    }
    try_job(!job_.fused_attention && job_.tensor_type() != DataType::fp32,
            [](Job& job) { job.fused_attention = true; },
            {{"--attention-backend", "fused"}, {}, "nothing, on GPUs from Ampere on"});
    try_job(job_.precision == DataType::fp8 && !job_.fp8_weights, [](Job& job) { job.fp8_weights = true; },
            {{"--fp8-param-gather"},
             asked_.has_given_fp8_weights ? Words{"--no-fp8-param-gather"} : Words(),
             "nothing"});
    try_job(!job_.optimizer.precision_aware && job_.library->has_narrow_state,
            [](Job& job) { job.optimizer.precision_aware = true; },
            {{"--use-precision-aware-optimizer"}, {}, "nothing: the state keeps its precision"});
    try_job(job_.loss == LossKernel::native_fusion, [](Job& job) { job.loss = LossKernel::unfused; },
            {{}, {"--cross-entropy-loss-fusion"}, "a slower loss"});
  }

  /// `values` go from the smallest change to the largest, which is assumed to save the most. Trying one means
  /// describing every block, so they are bisected.
  void offer_least(const char* option, int64_t UniformLayout::* field, std::vector<int64_t> values,
                   const char* cost) {
    std::erase_if(values,
                  [&](int64_t value) { return find_violation(job_, with(field, value)).has_value(); });
    if (values.empty()) {
      return;
    }
    const auto fails = [&](int64_t value) { return !check_.fits(job_, with(field, value)); };
    const int64_t least =
        fails(values.back()) ? values.back() : *std::partition_point(values.begin(), values.end() - 1, fails);
    offer(job_, with(field, least), {{option, std::to_string(least)}, {}, cost});
  }

  void try_smaller_micro_batches() {
    std::vector<int64_t> sizes = divisors(job_.global_batch / layout_.dp());
    std::erase_if(sizes, [&](int64_t size) { return size >= layout_.micro_batch; });
    offer_least("--micro-batch-size", &UniformLayout::micro_batch, {sizes.rbegin(), sizes.rend()},
                "smaller GEMMs");
  }

  void offer_recompute(const Recompute& recompute, Words options, Words dropped) {
    const UniformLayout changed = with(&UniformLayout::recompute, recompute);
    if (find_violation(job_, changed)) {
      return;
    }
    const double added = (1 + recomputed_share(check_.outline(job_, changed))) /
                             (1 + recomputed_share(check_.outline(job_, layout_))) -
                         1;
    options.insert(options.begin(),
                   {"--recompute-granularity", std::string(to_string(recompute.granularity))});
    offer(job_, changed,
          {std::move(options), std::move(dropped),
           added > 0.0005 ? format_percent(added) + " more FLOPs" : "a few light kernels run twice"});
  }

  /// Starts from all modules, and drops those that the run can do without, from the costliest on.
  void try_selective_recompute() {
    if (layout_.recompute.granularity == RecomputeGranularity::full) {
      return;
    }
    const auto recompute_of = [](RecomputeModules modules) {
      // A whole Gated DeltaNet includes its norm.
      modules.gdn_norm_out = modules.gdn_norm_out && !modules.gdn;
      return Recompute::selective(modules);
    };
    const auto layout_of = [&](const RecomputeModules& modules) {
      return with(&UniformLayout::recompute, recompute_of(modules));
    };
    RecomputeModules modules = layout_.recompute.modules;
    const auto names = recompute_module_names();
    for (const auto& [name, chosen] : names) {
      RecomputeModules more = modules;
      more.*chosen = true;
      modules = modules_of(job_.model).*chosen && !find_violation(job_, layout_of(more)) ? more : modules;
    }
    if (check_.fits(job_, layout_of(modules))) {
      for (const auto& [name, chosen] : std::vector(names.rbegin(), names.rend())) {
        if (modules.*chosen && !(layout_.recompute.modules.*chosen)) {
          modules.*chosen = false;
          modules.*chosen = !check_.fits(job_, layout_of(modules));
        }
      }
    }
    if (modules != layout_.recompute.modules) {
      const Recompute recompute = recompute_of(modules);
      Words options = names_of(recompute.modules);
      options.insert(options.begin(), "--recompute-modules");
      offer_recompute(recompute, std::move(options), {});
    }
  }

  /// Offers to recompute the fewest layers of each chunk with which the run fits, or else all layers.
  void try_full_recompute() {
    const int64_t all = std::ranges::max(pattern_of(job_, layout_).layers);
    int64_t fitting = all;
    for (int64_t failing = 0; fitting - failing > 1;) {
      const int64_t middle = (fitting + failing) / 2;
      (check_.fits(job_, with(&UniformLayout::recompute, Recompute::block(middle))) ? fitting : failing) =
          middle;
    }
    const Recompute recompute = fitting < all ? Recompute::block(fitting) : Recompute::full;
    offer_recompute(recompute,
                    {"--recompute-method", std::string(to_string(recompute.method)), "--recompute-num-layers",
                     std::to_string(recompute.layers)},
                    layout_.recompute.modules != RecomputeModules() ? Words{"--recompute-modules"} : Words());
  }

  Remedy with_vpp(int64_t vpp, Remedy remedy) const {
    remedy.options.insert(remedy.options.end(), {"--vpp", std::to_string(vpp)});
    if (asked_.layouts.layers_per_chunk) {
      remedy.dropped.emplace_back(chunk_layers_option);
    }
    return remedy;
  }

  void try_fewer_chunks() {
    for (int64_t vpp = layout_.vpp - 1; vpp >= 1 && !layout_.split.pattern; --vpp) {
      if (offer(job_, with(&UniformLayout::vpp, vpp), with_vpp(vpp, {.cost = "a larger pipeline bubble"}))) {
        return;
      }
    }
  }

  /// Offers the split as a layout string, which replaces the other options that give a split.
  bool offer_pattern(UniformLayout changed, const PipelinePattern& pattern, Remedy remedy) {
    const LayerSplit& old = layout_.split;
    for (const auto& [is_given, option] :
         {std::pair(layout_.vpp > 1 && !old.pattern && !asked_.layouts.layers_per_chunk, "--vpp"),
          std::pair(asked_.layouts.layers_per_chunk.has_value(), chunk_layers_option),
          std::pair(old.first_stage_layers.has_value(), "--decoder-first-pipeline-num-layers"),
          std::pair(old.last_stage_layers.has_value(), "--decoder-last-pipeline-num-layers"),
          std::pair(old.counts_embedding, "--account-for-embedding-in-pipeline-split"),
          std::pair(old.counts_loss, "--account-for-loss-in-pipeline-split")}) {
      if (is_given) {
        remedy.dropped.emplace_back(option);
      }
    }
    changed.split = {.pattern = pattern};
    remedy.options.insert(remedy.options.end(), {"--pipeline-model-parallel-layout", to_string(pattern)});
    return offer(job_, changed, std::move(remedy));
  }

  /// Moves one layer at a time, from the fullest rank's longest chunk to the emptiest rank's shortest.
  void try_moving_layers() {
    constexpr int64_t most_moves = 16;
    UniformLayout changed = with(&UniformLayout::split, LayerSplit{.pattern = pattern_of(job_, layout_)});
    PipelinePattern& pattern = *changed.split.pattern;
    // No layer may follow the MTP layers.
    const int64_t chunks = pattern.mtp_layers > 0 ? pattern.mtp_chunk + 1 : std::ssize(pattern.layers);
    const auto chunk_of = [&](int64_t rank, int64_t sign) {
      int64_t best = rank;
      for (int64_t own = 0; own < layout_.vpp; ++own) {
        const int64_t chunk = layout_.pipeline().number_of({rank, own});
        best = chunk < chunks && sign * pattern.layers[chunk] > sign * pattern.layers[best] ? chunk : best;
      }
      return best;
    };
    for (int64_t moves = 1; moves <= most_moves; ++moves) {
      const std::vector<RankNeed> needs = check_.needs(job_, changed);
      const auto [emptiest, fullest] = std::ranges::minmax_element(needs, {}, &RankNeed::needed_bytes);
      const int64_t from = chunk_of(fullest - needs.begin(), 1);
      const int64_t to = chunk_of(emptiest - needs.begin(), -1);
      if (emptiest->needed_bytes() > check_.capacity_bytes() || pattern.layers[from] == 0 || to >= chunks) {
        return;
      }
      --pattern.layers[from];
      ++pattern.layers[to];
      if (offer_pattern(changed, pattern, {.cost = "the longest stage sets the pace"})) {
        return;
      }
    }
  }

  void try_degree(const char* option, int64_t UniformLayout::* degree, int64_t widest, const char* cost) {
    std::vector<int64_t> values = divisors(layout_.devices);
    std::erase_if(values, [&](int64_t value) { return value <= layout_.*degree || value > widest; });
    offer_least(option, degree, std::move(values), cost);
  }

  void try_deeper_pipelines() {
    for (const int64_t pp : divisors(layout_.devices)) {
      if (pp <= layout_.pp || pp > widest_advised || pp * layout_.vpp > job_.model.layers + 2) {
        continue;
      }
      const UniformLayout changed = with(&UniformLayout::pp, pp);
      const Remedy remedy{{"--pp", std::to_string(pp)}, {}, "a larger pipeline bubble"};
      if (!layout_.split.pattern && !find_violation(job_, changed)
              ? offer(job_, changed, asked_.layouts.layers_per_chunk ? with_vpp(layout_.vpp, remedy) : remedy)
              : offer_pattern(changed, balanced_pattern(job_.model.layers, pp * layout_.vpp, job_.mtp_layers),
                              remedy)) {
        return;
      }
    }
  }

  void try_sharding() {
    for (const auto& [sharding, cost] :
         {std::pair(Sharding::gradients, "gradients reduced for every micro-batch"),
          std::pair(Sharding::weights, "weights gathered and gradients reduced for every micro-batch")}) {
      if (sharding > layout_.sharding &&
          offer(job_, with(&UniformLayout::sharding, sharding),
                {{"--zero-stage", std::to_string(static_cast<int>(sharding))},
                 layout_.sharding == Sharding::none ? Words{"--no-distributed-optimizer"} : Words(),
                 cost})) {
        return;
      }
    }
  }

  /// Offload needs a sharded layout, which is then part of the change.
  void try_leaner_jobs() {
    for (auto& [options, cost, job] : leaner_jobs(job_)) {
      UniformLayout layout = layout_;
      if (job.optimizer_offload > 0 && job.library->engine != nullptr && find_violation(job, layout)) {
        layout.sharding = Sharding::weights;
        options.insert(options.end(), {"--zero-stage", "3"});
      }
      offer(job, layout, {options, {}, cost});
    }
  }

  void try_more_devices() {
    Job job = job_;
    for (const int64_t factor : {2, 4, 8}) {
      const int64_t devices = factor * layout_.devices;
      // A global batch that was left out grows with the devices.
      job.global_batch = job_.global_batch * (asked_.global_batch ? 1 : factor);
      if (offer(job, with(&UniformLayout::devices, devices),
                {{"--gpus", std::to_string(devices)}, {}, fmt::format("{} times the GPUs", factor)})) {
        return;
      }
    }
  }

  /// The largest value suggested for any degree, and for TP and CP, whose traffic grows with them.
  static constexpr int64_t widest_advised = 256;
  static constexpr int64_t widest_advised_split = 32;

  const Job& job_;
  const UniformLayout& layout_;
  const FitCheck& check_;
  const JobRequest& asked_;
  std::vector<Remedy> found_;
  Remedy nearest_;
};

}  // namespace

std::vector<Remedy> find_remedies(const Job& job, const UniformLayout& layout, const FitCheck& check,
                                  const JobRequest& asked) {
  return Advisor(job, layout, check, asked).advise();
}

}  // namespace plumbline::inline planner
