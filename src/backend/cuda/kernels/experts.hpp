#pragma once

#include "backend/cuda/kernels/softmax.hpp"

namespace plumbline::cuda {

struct Router {
  const void* logits;
  int experts;
  int top_k;
  bool softmax;
  bool normalize;
  float scale;

  /// A weight is scale * exp(log_score - most) / sum. Logarithms keep the proportions of scores that are too
  /// small for fp32.
  struct Divisor {
    float most = 0;
    float sum = 1;
  };

  PLUMBLINE_ON_GPU float log_score(float logit) const {
    return softmax ? logit : (logit > 0 ? 0 : logit) - log1pf(expf(-fabsf(logit)));
  }

  PLUMBLINE_ON_GPU float share(float logit, Divisor divisor) const {
    return expf(log_score(logit) - divisor.most) / divisor.sum;
  }

  /// Only a softmax that is not normalised again depends on the experts that were not chosen.
  template <typename Team>
  PLUMBLINE_ON_GPU Divisor over_all(const Team& team, Unpacked format, int64_t start) const {
    if (!softmax || normalize) {
      return {};
    }
    const float most = Visible{0, experts}.largest(team, format, logits, start, 1);
    return {most, Columns{0, experts, 1}.sum(
                      team, [&](int expert) { return expf(format.one(logits, start + expert) - most); })};
  }

  PLUMBLINE_ON_GPU Divisor over_chosen(Unpacked format, int64_t start, const int32_t* chosen) const {
    Divisor divisor{-FLT_MAX, 0};
    for (int place = 0; place < top_k; ++place) {
      divisor.most = fmaxf(divisor.most, log_score(format.one(logits, start + chosen[place])));
    }
    for (int place = 0; place < top_k; ++place) {
      divisor.sum += expf(log_score(format.one(logits, start + chosen[place])) - divisor.most);
    }
    return divisor;
  }
};

struct RouteJob : JobKind<true, Packs::none> {
  Router router;
  int32_t* choices;
  float* weights;

  /// A sort key that prefers a higher logit, then a lower index. A NaN ranks first, so that it propagates.
  PLUMBLINE_ON_GPU static uint64_t merit(float logit, int expert) {
    constexpr uint32_t sign = 0x80000000U;
    const uint32_t bits = logit == 0 ? 0 : same_bits<uint32_t>(logit);
    const bool is_nan = (bits & ~sign) > 0x7F800000U;
    const uint32_t ordered = is_nan ? ~1U : ((bits & sign) != 0 ? ~bits : bits | sign);
    return uint64_t{ordered} << 32U | ~static_cast<uint32_t>(expert);
  }

  template <typename Team>
  PLUMBLINE_ON_GPU void operator()(const Team& team, Unpacked format, int64_t row) const {
    const int64_t start = row * router.experts;
    int32_t* chosen = choices + row * router.top_k;
    uint64_t last = ~uint64_t{0};
    for (int place = 0; place < router.top_k; ++place) {
      last = Columns{0, router.experts, 1}.fold(
          team, uint64_t{0},
          [&](int expert) {
            const uint64_t own = merit(format.one(router.logits, start + expert), expert);
            return own < last ? own : 0;
          },
          [](uint64_t left, uint64_t right) { return left > right ? left : right; });
      on_one_lane(team, [&] { chosen[place] = static_cast<int32_t>(~static_cast<uint32_t>(last)); });
    }
    const Router::Divisor of_all = router.over_all(team, format, start);
    on_one_lane(team, [&] {
      const Router::Divisor divisor = router.normalize ? router.over_chosen(format, start, chosen) : of_all;
      for (int place = 0; place < router.top_k; ++place) {
        weights[row * router.top_k + place] =
            router.scale * router.share(format.one(router.logits, start + chosen[place]), divisor);
      }
    });
  }
};

struct RouteBackwardJob : JobKind<true, Packs::none> {
  Router router;
  const int32_t* choices;
  const float* d_weights;
  void* d_logits;

  template <typename Team>
  PLUMBLINE_ON_GPU void operator()(const Team& team, Unpacked format, int64_t row) const {
    const int64_t start = row * router.experts;
    const int32_t* chosen = choices + row * router.top_k;
    const float* gradients = d_weights + row * router.top_k;
    const Router::Divisor divisor =
        router.normalize ? router.over_chosen(format, start, chosen) : router.over_all(team, format, start);
    float mean = 0;
    for (int place = 0; place < router.top_k; ++place) {
      mean += router.share(format.one(router.logits, start + chosen[place]), divisor) * gradients[place];
    }
    Columns{0, router.experts, 1}.each(team, [&](int expert) {
      float d_share = router.softmax && !router.normalize ? -mean : 0;
      for (int place = 0; place < router.top_k; ++place) {
        d_share += chosen[place] == expert ? gradients[place] - (router.normalize ? mean : 0) : 0;
      }
      const float logit = format.one(router.logits, start + expert);
      // The share of an expert that was not chosen may overflow.
      const float d_log_score = d_share == 0 ? 0 : router.scale * d_share * router.share(logit, divisor);
      format.store(d_logits, start + expert,
                   {{router.softmax ? d_log_score : d_log_score / (1 + expf(logit))}});
    });
  }
};

/// A counting sort in three jobs, over chunks of the choices. Both tables are [chunks, experts + 1].
struct ExpertSort {
  const int32_t* choices;
  int64_t count;
  int64_t chunk_size;
  int64_t chunks;
  int64_t experts;
  /// The chunk's choices of lower experts.
  int32_t* below;
  /// The slot of the chunk's first choice of the expert.
  int32_t* starts;
};

struct CountChoicesJob : ElementJob {
  ExpertSort sort;

  PLUMBLINE_ON_GPU void operator()(Unpacked /*format*/, int64_t chunk, int64_t expert) const {
    const int64_t end =
        (chunk + 1) * sort.chunk_size < sort.count ? (chunk + 1) * sort.chunk_size : sort.count;
    int32_t lower = 0;
    for (int64_t place = chunk * sort.chunk_size; place < end; ++place) {
      lower += sort.choices[place] < expert ? 1 : 0;
    }
    sort.below[chunk * (sort.experts + 1) + expert] = lower;
  }
};

struct FindStartsJob : ElementJob {
  ExpertSort sort;
  int32_t* offsets;

  PLUMBLINE_ON_GPU void operator()(Unpacked /*format*/, int64_t chunk, int64_t expert) const {
    // Before it come the lower experts of all chunks, and its own expert in the earlier ones.
    const int64_t through = expert < sort.experts ? expert + 1 : expert;
    int32_t start = 0;
    for (int64_t other = 0; other < sort.chunks; ++other) {
      start += sort.below[other * (sort.experts + 1) + (other < chunk ? through : expert)];
    }
    sort.starts[chunk * (sort.experts + 1) + expert] = start;
    if (chunk == 0) {
      offsets[expert] = start;
    }
  }
};

struct PlaceChoicesJob : ElementJob {
  ExpertSort sort;
  int32_t* slots;

  PLUMBLINE_ON_GPU void operator()(Unpacked /*format*/, int64_t place, int64_t /*column*/) const {
    const int64_t chunk = place / sort.chunk_size;
    const int32_t expert = sort.choices[place];
    int32_t slot = sort.starts[chunk * (sort.experts + 1) + expert];
    for (int64_t earlier = chunk * sort.chunk_size; earlier < place; ++earlier) {
      slot += sort.choices[earlier] == expert ? 1 : 0;
    }
    slots[place] = slot;
  }
};

/// An item is one choice of one row.
struct CombineBackwardJob : TeamJob {
  const void* x;
  const int32_t* slots;
  const float* weights;
  const void* d_y;
  void* d_x;
  float* d_weights;
  int columns;
  int64_t top_k;

  template <typename Team, typename Format>
  PLUMBLINE_ON_GPU void operator()(const Team& team, Format format, int64_t place) const {
    const int64_t by_slot = int64_t{slots[place]} * columns;
    const int64_t by_token = place / top_k * columns;
    const float weight = weights[place];
    const float dot = Columns{0, columns, Format::width}.sum(team, [&](int column) {
      const auto gradients = format.load(d_y, by_token + column);
      auto values = format.load(x, by_slot + column);
      format.store(d_x, by_slot + column, weight * gradients);
      for (int i = 0; i < Format::width; ++i) {
        values[i] *= gradients[i];
      }
      return sum_of(values);
    });
    on_one_lane(team, [&] { d_weights[place] = dot; });
  }
};

}  // namespace plumbline::cuda
