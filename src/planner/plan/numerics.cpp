#include "planner/plan/numerics.hpp"

#include <optional>

#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline::inline planner {
namespace {

/// Less than these is not worth a change of the numerics.
constexpr double least_offered_gain = 0.005;
constexpr int64_t least_offered_bytes = gibibyte / 2;

struct NumericsChange {
  std::string name;
  std::string options;
  Job job;
};

std::vector<NumericsChange> numerics_changes(const Job& job, const GpuSpec& gpu) {
  std::vector<NumericsChange> changes;
  const auto add = [&](const char* name, std::string options) -> Job& {
    changes.push_back({name, std::move(options), job});
    return changes.back().job;
  };
  if (job.precision == DataType::bf16 && gpu.has_fp8()) {
    // Data-centre Blackwell scales blocks in hardware. Elsewhere, current scaling is the fast and safe
    // recipe.
    const bool has_mxfp8 = gpu.compute_capability >= 10 && gpu.compute_capability < 12;
    const Fp8Recipe recipe = has_mxfp8 ? Fp8Recipe::mxfp8 : Fp8Recipe::tensorwise;
    Job& changed = add("fp8", fmt::format("--dtype fp8 --fp8-recipe {}", to_string(recipe)));
    changed.precision = DataType::fp8;
    changed.fp8_recipe = recipe;
  }
  if (gpu.has_fp4() && job.fp8_recipe != Fp8Recipe::nvfp4) {
    Job& changed = add("NVFP4", "--dtype nvfp4");
    changed.precision = DataType::fp8;
    changed.fp8_recipe = Fp8Recipe::nvfp4;
    changed.fp8_weights = false;
  }
  if (!job.half_gradients) {
    add("bf16 gradients", "--grad-reduce-in-bf16").half_gradients = true;
  }
  if (!job.optimizer.precision_aware) {
    add("bf16 moments", "--use-precision-aware-optimizer --exp-avg-dtype bf16 --exp-avg-sq-dtype bf16")
        .optimizer = {true, DataType::fp32, DataType::bf16, DataType::bf16};
  }
  return changes;
}

std::optional<NumericsOffer> estimate_change(NumericsChange change, const JobRequest& request,
                                             const Problem& problem, const Plan& plan, Estimator& estimator) {
  Job& job = change.job;
  UniformLayout layout = plan.layout.value();
  LayoutSpace space = problem.layouts;
  space.sharding = layout.sharding;
  offer_switches(request, problem.cluster, problem.framework, job, space);
  set_switches(job, space, problem.framework, layout);
  if (find_violation(job) || find_violation(job, layout)) {
    return std::nullopt;
  }
  try {
    StepModel model(job, estimator, problem.framework);
    const double seconds = model.estimate(model.outline(layout)).seconds();
    const SizedLayout sized = size_layout(model, layout);
    return NumericsOffer{std::move(change.name),
                         std::move(change.options),
                         seconds,
                         plan.time.seconds / seconds - 1,
                         plan.needed_bytes() - sized.needed_bytes(),
                         sized.required_bytes <= problem.cluster.memory_bytes};
  } catch (const MissingMeasurement&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<NumericsOffer> numerics_offers(const JobRequest& request, const Problem& problem,
                                           const Plan& plan, Estimator& estimator, const TimeLimit& limit) {
  std::vector<NumericsOffer> offers;
  const Job& job = problem.job;
  if (!problem.cluster.gpu || !job.library->has_narrow_state || job.tensor_type() != DataType::bf16) {
    return offers;
  }
  for (NumericsChange& change : numerics_changes(job, *problem.cluster.gpu)) {
    if (limit.firm_seconds_left() < 0) {
      break;
    }
    if (auto offer = estimate_change(std::move(change), request, problem, plan, estimator);
        offer && (offer->gain >= least_offered_gain || offer->freed_bytes >= least_offered_bytes)) {
      offers.push_back(std::move(*offer));
    }
  }
  return offers;
}

std::string gain_text(const NumericsOffer& offer) {
  std::vector<std::string> parts;
  if (offer.gain >= least_offered_gain || offer.gain <= -least_offered_gain) {
    parts.push_back(offer.gain > 0 ? format_percent(offer.gain) + " faster"
                                   : format_percent(-offer.gain) + " slower");
  }
  // Where the gain is large, it is the reason for the change.
  constexpr double telling_gain = 0.05;
  if (offer.freed_bytes >= least_offered_bytes && offer.gain < telling_gain) {
    parts.push_back(format_bytes(offer.freed_bytes) + " freed");
  }
  return join(parts, ", ") + (offer.fits ? "" : " (does not fit)");
}

}  // namespace plumbline::inline planner
