#include "model/search/choices.hpp"

#include <algorithm>
#include <numeric>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "workload/architecture/layer_spec.hpp"
#include "workload/blocks/modules/compressed_attention.hpp"
#include "workload/engine.hpp"

namespace plumbline::inline model {
namespace {

std::vector<int64_t> candidates(std::optional<int64_t> fixed, int64_t whole) {
  return fixed ? std::vector{*fixed} : divisors(whole);
}

/// The limit on CP. A ring lists every one of its steps, and beyond this size its ranks have too little to
/// compute.
int64_t widest_context_group(const Job& job) {
  // With compressed attention, CP costs a plan its launch arguments, so short sequences do without it.
  const auto is_used = [&](const Mixer* mixer) { return job.model.use_of(*mixer) != nullptr; };
  if (job.library->has_context_parallelism && std::ranges::any_of(compressed_attention_mixers(), is_used)) {
    return std::max<int64_t>(job.sequence / 4096, 1);
  }
  return !job.library->has_context_parallelism
             ? 1
             : std::clamp<int64_t>(job.sequence / 512, 16, std::max<int64_t>(64, job.sequence / 4096));
}

/// Each set adds the module that frees the most memory for its time. Recomputing core attention is expensive,
/// and frees almost nothing when attention is fused.
std::vector<RecomputeModules> selective_ladder(const Job& job) {
  using Modules = RecomputeModules;
  const Experts& experts = job.model.experts;
  const bool has_experts = !experts.layers.empty();
  const bool is_latent = job.model.has_latent_attention();
  const bool has_delta_net = job.model.use_of(delta_net_mixer()) != nullptr;
  const bool scales_by_history = job.precision == DataType::fp8 && job.fp8_recipe == Fp8Recipe::delayed;
  const std::initializer_list<std::pair<bool Modules::*, bool>> rungs{
      {&Modules::moe_act, has_experts},
      {&Modules::layernorm, has_experts || is_latent},
      {&Modules::mla_up_proj, is_latent},
      {&Modules::gdn_norm_out, has_delta_net},
      {&Modules::shared_experts, has_experts && experts.shared_width > 0},
      {&Modules::gdn, has_delta_net},
      {&Modules::mlp, job.model.has_dense_mlp()},
      {&Modules::moe, has_experts}};
  std::vector<Modules> ladder{{.core_attn = true}};
  Modules chosen;
  for (const auto& [module, applies] : rungs) {
    const bool drops_output =
        module == &Modules::moe_act || module == &Modules::layernorm || module == &Modules::gdn_norm_out;
    if (applies && !(drops_output && scales_by_history)) {
      chosen.*module = true;
      // Recomputing a whole module covers its parts.
      chosen.gdn_norm_out = chosen.gdn_norm_out && !chosen.gdn;
      chosen.moe_act = chosen.moe_act && !chosen.moe;
      chosen.shared_experts = chosen.shared_experts && !chosen.moe;
      ladder.push_back(chosen);
      if (!job.fused_attention || module == (has_experts ? &Modules::moe : &Modules::mlp)) {
        ladder.push_back(chosen);
        ladder.back().core_attn = true;
      }
    }
  }
  return ladder;
}

std::vector<Recompute> recomputes_of(const Job& job, const std::optional<Recompute>& given) {
  if (given && (given->granularity != RecomputeGranularity::full || given->layers > 0 ||
                given->method > RecomputeMethod::uniform)) {
    const bool lacks_method = given->layers > 0 && given->method == RecomputeMethod::unset &&
                              given->granularity == RecomputeGranularity::full;
    return {lacks_method ? Recompute::uniform(given->layers) : *given};
  }
  if (const Engine* engine = job.library->engine) {
    return given ? std::vector{Recompute::full} : engine->recomputes(job);
  }
  std::vector<Recompute> all;
  if (!given) {
    all.push_back(Recompute::none);
    for (const RecomputeModules& modules : selective_ladder(job)) {
      all.push_back(Recompute::selective(modules));
    }
    all.push_back(Recompute::block(0));
  }
  constexpr int64_t longest_span = 8;
  for (int64_t span = 1; span <= (job.mtp_layers > 0 ? 1 : std::min(longest_span, job.model.layers));
       span *= 2) {
    all.push_back(Recompute::uniform(span));
  }
  return all;
}

}  // namespace

int64_t Shape::least_devices() const { return std::lcm(tp * cp, ep * etp); }

Shape shape_of(const UniformLayout& layout) {
  return {layout.tp, layout.cp, layout.micro_batch, layout.ep, layout.expert_tp()};
}

Choices::Choices(const Job& job, LayoutSpace space, const Framework& framework)
    : job_(job),
      space_(with_library_defaults(job, std::move(space))),
      framework_(framework),
      recomputes_(recomputes_of(job, space_.recompute)),
      schedules_(schedules_of(space_, framework)) {
  for (const int64_t pp : candidates(space_.pp, space_.devices)) {
    LayoutSpace narrowed = space_;
    narrowed.pp = pp;
    const int64_t counted_layers =
        job.model.layers + (space_.split.counts_embedding ? 1 : 0) + (space_.split.counts_loss ? 1 : 0);
    const bool is_whole = !space_.layers_per_chunk || counted_layers % (pp * *space_.layers_per_chunk) == 0;
    if (is_whole && (pp <= job.model.layers + 2 || space_.split.pattern)) {
      by_pp_[pp] = fixed_layout(job.model, narrowed);
    }
  }
  add_shapes();
}

void Choices::add_shapes() {
  const int64_t devices = space_.devices;
  const Experts& experts = job_.model.experts;
  const bool has_experts = !experts.layers.empty();
  std::vector<std::pair<int64_t, int64_t>> expert_degrees;
  for (const int64_t ep : candidates(space_.ep, has_experts ? std::gcd(devices, experts.count) : 1)) {
    for (const int64_t etp :
         has_experts ? candidates(space_.etp, std::gcd(devices, experts.width)) : divisors(1)) {
      if (devices % (ep * etp) == 0 && is_valid_alone({.ep = ep, .etp = etp})) {
        expert_degrees.emplace_back(ep, etp);
      }
    }
  }
  const std::vector<int64_t> micro_batches = candidates(space_.micro_batch, job_.global_batch);
  for (const int64_t tp : candidates(space_.tp, std::gcd(devices, job_.model.heads))) {
    for (const int64_t cp : candidates(space_.cp, std::gcd(devices, job_.sequence))) {
      // torchtitan takes TP only with as much EP.
      const auto is_valid_with = [&](const std::pair<int64_t, int64_t>& degrees) {
        return is_valid_alone({tp, cp, 1, degrees.first, degrees.second});
      };
      if ((!space_.cp && cp > widest_context_group(job_)) || devices % (tp * cp) != 0 ||
          (!is_valid_alone({tp, cp}) &&
           (job_.library->engine == nullptr || std::ranges::none_of(expert_degrees, is_valid_with)))) {
        continue;
      }
      for (const auto& [ep, etp] : expert_degrees) {
        for (const int64_t micro_batch : micro_batches) {
          const Shape shape{tp, cp, micro_batch, ep, has_experts ? etp : tp};
          if (const int64_t count = std::ssize(pps(shape)); count > 0) {
            degree_count_ += count;
            shapes_.push_back(shape);
          }
        }
      }
    }
  }
}

bool Choices::is_valid_alone(const Shape& shape) const {
  if (by_pp_.empty()) {
    return false;
  }
  UniformLayout alone = layout(shape, some_pp(), space_.sharding.value_or(strongest_sharding()));
  alone.replicas = 1;
  alone.devices = shape.least_devices();
  alone.pp = alone.vpp = 1;
  alone.split = {};
  // The rules of the switches depend on several degrees at once, so they wait for the whole layout.
  alone.tuning = {};
  alone.overlaps.expert_exchange = alone.overlaps.delayed_weight_gradients = alone.overlaps.shared_expert =
      false;
  Job job = job_;
  // Its token count satisfies all of fp8's rules, so any violation comes from the degrees.
  alone.micro_batch = 32;
  job.global_batch = alone.dp() * alone.micro_batch;
  return !find_violation(job, alone);
}

std::vector<int64_t> Choices::pps(const Shape& shape) const {
  std::vector<int64_t> valid;
  const int64_t least_devices = std::max<int64_t>(shape.least_devices(), 1);
  if (space_.devices % least_devices != 0) {
    return valid;
  }
  const int64_t most_stages = space_.devices / least_devices;
  const int64_t samples_at_once = space_.devices / (shape.tp * shape.cp) * shape.micro_batch;
  for (auto entry = by_pp_.begin(); entry != by_pp_.end() && entry->first <= most_stages; ++entry) {
    if (most_stages % entry->first == 0 && job_.global_batch * entry->first % samples_at_once == 0) {
      valid.push_back(entry->first);
    }
  }
  return valid;
}

std::vector<Sharding> Choices::shardings(const Shape& shape, int64_t pp) const {
  if (space_.sharding) {
    return {*space_.sharding};
  }
  const int64_t stage_devices = space_.devices / pp;
  const bool has_no_copies = stage_devices == shape.tp && stage_devices == shape.ep * shape.etp;
  if (job_.library->engine != nullptr) {
    // With nothing to share the stages are alike, and in a pipeline FSDP2's two are.
    const bool needs_one = (has_no_copies && job_.optimizer_offload == 0) || pp > 1;
    return needs_one ? std::vector{framework_.shardings.front()} : framework_.shardings;
  }
  if (has_no_copies) {
    return {Sharding::optimizer};
  }
  // PyTorch's FSDP refuses a pipeline.
  if (!job_.library->has_sharded_gradients || pp > 1) {
    return {Sharding::optimizer, Sharding::none};
  }
  return {Sharding::optimizer, Sharding::none, Sharding::gradients, Sharding::weights};
}

Sharding Choices::strongest_sharding() const {
  return job_.library->engine != nullptr ? Sharding::weights : Sharding::optimizer;
}

std::vector<int64_t> Choices::replica_counts(const UniformLayout& layout) const {
  const int64_t stage_devices = space_.devices / layout.pp;
  const int64_t copies = std::gcd(layout.dp(), stage_devices / (layout.ep * layout.expert_tp()));
  const Engine* engine = job_.library->engine;
  const bool may_replicate = engine != nullptr && engine->is_fsdp && layout.sharding >= Sharding::gradients;
  const auto is_valid = [&](int64_t count) { return count == 1 || (may_replicate && copies % count == 0); };
  if (space_.replicas) {
    return is_valid(*space_.replicas) ? std::vector{*space_.replicas} : std::vector<int64_t>();
  }
  const int64_t nodes = space_.offer ? stage_devices / space_.offer->node_devices : 1;
  return nodes > 1 && nodes < layout.dp() * layout.cp && is_valid(nodes) ? std::vector<int64_t>{1, nodes}
                                                                         : std::vector<int64_t>{1};
}

std::span<const Schedule* const> Choices::schedules(int64_t pp) const {
  // Without a pipeline, the order of the passes does not change their time.
  return {schedules_.data(), pp == 1 ? 1 : schedules_.size()};
}

std::vector<int64_t> Choices::vpps(const UniformLayout& layout) const {
  std::vector<int64_t> all{by_pp_.at(layout.pp).vpp};
  if (!space_.vpp && !space_.layers_per_chunk && !space_.split.pattern && layout.pp > 1) {
    // The validator decides later. This check only skips the layouts that cannot interleave at all.
    PipelineShape interleaved = layout.pipeline(micro_batches(shape_of(layout), layout.pp));
    interleaved.chunks = 2;
    if (const auto fixed = layout.schedule->fixed_chunks(layout.pp)) {
      all = {*fixed};
    } else if (!layout.schedule->find_violation(interleaved, layout.overlaps.pipeline)) {
      all.resize(std::max<int64_t>((job_.model.layers + 2) / layout.pp, 1));
      std::iota(all.begin(), all.end(), 1);
    }
  }
  std::erase_if(
      all, [&](int64_t vpp) { return space_.schedule && layout.schedule->name(vpp) != *space_.schedule; });
  return all;
}

int64_t Choices::micro_batches(const Shape& shape, int64_t pp) const {
  return job_.global_batch / shape.micro_batch / (space_.devices / (shape.tp * shape.cp * pp));
}

UniformLayout Choices::layout(const Shape& shape, int64_t pp, Sharding sharding) const {
  UniformLayout made = by_pp_.at(pp);
  made.tp = shape.tp;
  made.cp = shape.cp;
  made.micro_batch = shape.micro_batch;
  made.ep = shape.ep;
  made.etp = !job_.model.has_experts() ? std::nullopt : std::optional(shape.etp);
  made.sequence_parallel = space_.sequence_parallel.value_or(job_.sequence % (shape.tp * shape.cp) == 0);
  made.sharding = sharding;
  made.recompute = Recompute::none;
  made.schedule = schedules_.front();
  set_switches(made);
  return made;
}

void Choices::set_switches(UniformLayout& layout) const {
  frameworks::set_switches(job_, space_, framework_, layout);
}

void Choices::refuse() const {
  LayoutSpace plainest = space_;
  plainest.pp = space_.pp.value_or(space_.vpp > 1 ? 2 : 1);
  UniformLayout tried = given_layout(job_, plainest, framework_);
  if (is_split_open() && tried.pp > 1 && tried.pp * tried.vpp <= job_.model.layers + 2) {
    tried.split.pattern = balanced_pattern(job_.model.layers, tried.pp * tried.vpp, job_.mtp_layers);
  }
  throw InputError("no layout of {} on {} is valid: {}", job_.model.name, counted(space_.devices, "device"),
                   find_violation(job_, tried).value_or("the options that are fixed exclude each other"))
      .about(options_at_fault(job_, tried));
}

}  // namespace plumbline::inline model
