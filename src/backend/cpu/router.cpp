// Choosing each token's experts, and sorting the choices.

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "backend/cpu/host_memory.hpp"
#include "backend/cpu/kernels.hpp"
#include "core/counts.hpp"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/router.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plumbline::cpu::HWY_NAMESPACE {
namespace {

/// Both scores rise with the logit, so logits are compared: they do not round to a false tie. A NaN counts as
/// the best, so that it reaches the weights and the choices stay in range.
HWY_API void choose(const Route& route, const float* logits, float* candidates, int32_t* choices) {
  for_each_vector(route.experts, [&](auto at) HWY_ATTR {
    const Floats logit = at.get(logits);
    const Floats ranked =
        hn::IfThenElse(hn::Eq(logit, logit), hn::Max(logit, all(lowest)), all(-minus_infinity));
    store(at.padded(ranked, minus_infinity), candidates + at.offset);
  });
  for (int64_t rank = 0; rank < route.top_k; ++rank) {
    Floats most = all(minus_infinity);
    for (int64_t first = 0; first < route.experts; first += lanes) {
      most = hn::Max(most, load(candidates + first));
    }
    most = hn::MaxOfLanes(floats, most);
    int64_t first = 0;
    while (hn::AllFalse(floats, hn::Eq(load(candidates + first), most))) {
      first += lanes;
    }
    const int64_t expert = first + hn::FindFirstTrue(floats, hn::Eq(load(candidates + first), most));
    choices[rank] = static_cast<int32_t>(expert);
    candidates[expert] = minus_infinity;
  }
}

/// Writes exp(x - largest) in place of x or elsewhere, and returns the sum.
HWY_API float exponentiate(const float* x, int64_t count, float* results) {
  Floats most = all(lowest);
  for_each_vector(count, [&](auto at) HWY_ATTR { most = hn::Max(most, at.padded(at.get(x), lowest)); });
  most = hn::MaxOfLanes(floats, most);
  Floats sum = all(0);
  for_each_vector(count, [&](auto at) HWY_ATTR {
    const Floats result = at.padded(exponential(at.get(x) - most), 0);
    at.put(result, results);
    sum = sum + result;
  });
  return sum_of(sum);
}

HWY_API void softmax(const float* x, int64_t count, float* results) {
  const Floats factor = all(1 / exponentiate(x, count, results));
  for_each_vector(count, [&](auto at) HWY_ATTR { at.put(at.get(results) * factor, results); });
}

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

/// The weights before `scale`. Only a plain softmax depends on the other experts, and leaves all the scores
/// in `scores`. Normalising works on logarithms, so that scores too small for fp32 keep their proportions.
HWY_API void weigh(const Route& route, const float* logits, const int32_t* choices, float* scores,
                   float* shares) {
  const bool is_softmax = route.score == RouterScore::softmax;
  if (is_softmax && !route.normalize) {
    softmax(logits, route.experts, scores);
  }
  for (int64_t rank = 0; rank < route.top_k; ++rank) {
    const float logit = logits[choices[rank]];
    if (route.normalize) {
      shares[rank] = is_softmax ? logit : std::min(logit, 0.0F) - std::log1p(std::exp(-std::abs(logit)));
    } else {
      shares[rank] = is_softmax ? scores[choices[rank]] : sigmoid(logit);
    }
  }
  if (route.normalize) {
    softmax(shares, route.top_k, shares);
  }
}

void route_forward(Route route, Operands operands, float* scratch, Part part) {
  const float* all_logits = operands.next();
  auto* all_choices = operands.next<int32_t>();
  float* all_weights = operands.next();
  for (int64_t row = part.first; row < part.end; ++row) {
    const float* logits = all_logits + row * route.experts;
    int32_t* choices = all_choices + row * route.top_k;
    float* weights = all_weights + row * route.top_k;
    choose(route, logits, scratch, choices);
    weigh(route, logits, choices, scratch, weights);
    for (int64_t rank = 0; rank < route.top_k; ++rank) {
      weights[rank] *= route.scale;
    }
  }
}

void route_backward(Route route, Operands operands, float* shares, Part part) {
  const float* all_logits = operands.next();
  const int32_t* all_choices = operands.next<int32_t>();
  const float* all_d_weights = operands.next();
  float* all_d_logits = operands.next();
  const bool is_softmax = route.score == RouterScore::softmax;
  for (int64_t row = part.first; row < part.end; ++row) {
    const float* logits = all_logits + row * route.experts;
    const int32_t* choices = all_choices + row * route.top_k;
    const float* d_weights = all_d_weights + row * route.top_k;
    float* d_logits = all_d_logits + row * route.experts;
    weigh(route, logits, choices, d_logits, shares);
    float mean = 0;
    for (int64_t rank = 0; rank < route.top_k; ++rank) {
      mean += shares[rank] * d_weights[rank];
    }
    if (is_softmax && !route.normalize) {
      const Floats factor = all(-mean * route.scale);
      for_each_vector(route.experts, [&](auto at) HWY_ATTR { at.put(at.get(d_logits) * factor, d_logits); });
    } else {
      std::fill_n(d_logits, route.experts, 0.0F);
    }
    for (int64_t rank = 0; rank < route.top_k; ++rank) {
      const float d_log_score = shares[rank] * (d_weights[rank] - (route.normalize ? mean : 0)) * route.scale;
      d_logits[choices[rank]] += d_log_score * (is_softmax ? 1 : sigmoid(-logits[choices[rank]]));
    }
  }
}

Routine prepare_route(const Route& route, Team team) {
  const int64_t row_work = route.experts * route.top_k;
  return [route, team, row_work,
          scratch = Scratch(round_up(route.experts, lanes), team.parts(route.rows, row_work))](
             Operands operands, const KernelScalars& /*scalars*/) {
    team.share(route.rows, row_work, [&](Part part) {
      (route.pass == Pass::forward ? route_forward : route_backward)(route, operands,
                                                                     scratch.data(part.index), part);
    });
  };
}

}  // namespace
}  // namespace plumbline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumbline::cpu {

PLUMBLINE_PREPARE_WITH_HIGHWAY(Route, prepare_route)

/// A counting sort. Each thread counts its own choices, so it knows where its share of an expert starts.
Routine prepare(const SortByExpert& sort, Team team) {
  const int64_t count = sort.rows * sort.top_k;
  const int64_t parts = team.parts(count, 1);
  // Threads' counters stay a cache line apart.
  const int64_t stride = sort.experts + 16;
  return [=, counters = std::vector<int32_t>(parts * stride)](Operands operands,
                                                              const KernelScalars& /*scalars*/) mutable {
    const int32_t* choices = operands.next<int32_t>();
    auto* slots = operands.next<int32_t>();
    auto* offsets = operands.next<int32_t>();
    std::ranges::fill(counters, 0);
    team.share(count, 1, [&](Part part) {
      int32_t* own = &counters[part.index * stride];
      for (int64_t place = part.first; place < part.end; ++place) {
        ++own[choices[place]];
      }
    });
    int32_t slot = 0;
    for (int64_t expert = 0; expert < sort.experts; ++expert) {
      offsets[expert] = slot;
      for (int64_t part = 0; part < parts; ++part) {
        int32_t& counter = counters[part * stride + expert];
        counter = std::exchange(slot, slot + counter);
      }
    }
    offsets[sort.experts] = slot;
    team.share(count, 1, [&](Part part) {
      int32_t* own = &counters[part.index * stride];
      for (int64_t place = part.first; place < part.end; ++place) {
        slots[place] = own[choices[place]]++;
      }
    });
  };
}

}  // namespace plumbline::cpu
#endif
