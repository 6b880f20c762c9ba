#include "workload/engine.hpp"

#include "core/counts.hpp"

namespace plumbline::inline workload {

int64_t padded_experts(const Job& job, const Stage& stage, int64_t parameters) {
  const Engine* engine = job.library->engine;
  const int64_t experts = job.model.experts.count;
  if (engine == nullptr || !engine->shards_whole_experts || experts == 0 || parameters == 0) {
    return parameters;
  }
  return checked_product({parameters / experts, round_up(experts, stage.expert_copies())});
}

LayoutSpace with_library_defaults(const Job& job, LayoutSpace space) {
  if (const Engine* engine = job.library->engine) {
    space.context_exchange = space.context_exchange.value_or(engine->context_exchange);
    space.etp = job.model.has_experts() ? space.etp.value_or(1) : space.etp;
    if (space.recompute && space.recompute->is_uniform() && space.recompute->layers == 0) {
      space.recompute = Recompute::full;
    }
    space.pp = engine->has_pipelines ? space.pp : space.pp.value_or(1);
  }
  return space;
}

}  // namespace plumbline::inline workload
