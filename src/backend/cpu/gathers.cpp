// Kernels that reach rows through indices: pooled lookups, and the moves to and from experts' slots.

#include <algorithm>

#include "backend/cpu/kernels.hpp"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gathers.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plumbline::cpu::HWY_NAMESPACE {
namespace {

/// Row i of the result is the sum of the `bag_size` rows of the table that row i of `ids` names.
struct Bags {
  const float* table;
  const int32_t* ids;
  /// One for each id, or null for plain sums.
  const float* weights;
  float* sums;
  int64_t bags;
  int64_t bag_size;
  int64_t columns;

  const float* row(int64_t place) const { return table + ids[place] * columns; }
  HWY_INLINE Floats weight(int64_t place) const { return all(weights == nullptr ? 1 : weights[place]); }
};

constexpr int64_t floats_per_cache_line = 16;
/// Prefetching this many rows ahead hides the memory latency.
constexpr int64_t rows_fetched_ahead = 16;

/// Keeps a strip's sums in registers over the whole bag, then goes on with narrower strips.
template <int Vectors = 8>
HWY_API void sum_strips(const Bags& bags, int64_t bag, int64_t column = 0) {
  const int64_t first = bag * bags.bag_size;
  const int64_t end = first + bags.bag_size;
  const int64_t last_place = bags.bags * bags.bag_size - 1;
  float* result = bags.sums + bag * bags.columns;
  for (; column + Vectors * lanes <= bags.columns; column += Vectors * lanes) {
    Floats sums[Vectors];
#pragma GCC unroll 8
    for (Floats& sum : sums) {
      sum = all(0);
    }
    for (int64_t place = first; place < end; ++place) {
      const float* row = bags.row(place) + column;
      const float* later = bags.row(std::min(place + rows_fetched_ahead, last_place)) + column;
      const Floats weight = bags.weight(place);
#pragma GCC unroll 8
      for (int i = 0; i < Vectors; ++i) {
        if (i * lanes % floats_per_cache_line == 0) {
          __builtin_prefetch(later + i * lanes);
        }
        sums[i] = hn::MulAdd(load(row + i * lanes), weight, sums[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i) {
      store(sums[i], result + column + i * lanes);
    }
  }
  if constexpr (Vectors > 1) {
    sum_strips<Vectors / 2>(bags, bag, column);
  } else if (column < bags.columns) {
    const PartVector at{column, static_cast<size_t>(bags.columns - column)};
    Floats sum = all(0);
    for (int64_t place = first; place < end; ++place) {
      sum = hn::MulAdd(at.get(bags.row(place)), bags.weight(place), sum);
    }
    at.put(sum, result);
  }
}

void sum_some_bags(Bags bags, Part part) {
  for (int64_t bag = part.first; bag < part.end; ++bag) {
    sum_strips(bags, bag);
  }
}

void sum_bags(const Bags& bags, Team team) {
  team.share(bags.bags, bags.bag_size * bags.columns, [&](Part part) { sum_some_bags(bags, part); });
}

Routine prepare_lookup(const PooledLookup& lookup, Team team) {
  return [lookup, team](Operands operands, const KernelScalars& /*scalars*/) {
    const int32_t* ids = operands.next<int32_t>();
    sum_bags({operands.next(), ids, nullptr, operands.next(), lookup.bags, lookup.bag_size, lookup.columns},
             team);
  };
}

void copy_to_slots(const Permute& permute, Operands operands, Part part) {
  const float* x = operands.next();
  const int32_t* slots = operands.next<int32_t>();
  float* y = operands.next();
  for (int64_t place = part.first * permute.top_k; place < part.end * permute.top_k; ++place) {
    std::copy_n(x + place / permute.top_k * permute.columns, permute.columns,
                y + slots[place] * permute.columns);
  }
}

Routine prepare_permute(const Permute& permute, Team team) {
  return [permute, team](Operands operands, const KernelScalars& /*scalars*/) {
    if (permute.pass == Pass::forward) {
      team.share(permute.rows, permute.top_k * permute.columns,
                 [&](Part part) { copy_to_slots(permute, operands, part); });
      return;
    }
    const int32_t* slots = operands.next<int32_t>();
    sum_bags({operands.next(), slots, nullptr, operands.next(), permute.rows, permute.top_k, permute.columns},
             team);
  };
}

void combine_backward(Combine combine, Operands operands, Part part) {
  const float* inputs = operands.next();
  const int32_t* slots = operands.next<int32_t>();
  const float* weights = operands.next();
  const float* gradients = operands.next();
  float* results = operands.next();
  float* d_weights = operands.next();
  for (int64_t place = part.first * combine.top_k; place < part.end * combine.top_k; ++place) {
    const float* x = inputs + slots[place] * combine.columns;
    const float* d_y = gradients + place / combine.top_k * combine.columns;
    float* d_x = results + slots[place] * combine.columns;
    const Floats weight = all(weights[place]);
    Floats products = all(0);
    for_each_vector(combine.columns, [&](auto at) HWY_ATTR {
      const Floats gradient = at.get(d_y);
      products = hn::MulAdd(gradient, at.get(x), products);
      at.put(gradient * weight, d_x);
    });
    d_weights[place] = sum_of(products);
  }
}

Routine prepare_combine(const Combine& combine, Team team) {
  return [combine, team](Operands operands, const KernelScalars& /*scalars*/) {
    if (combine.pass == Pass::backward) {
      team.share(combine.rows, combine.top_k * combine.columns,
                 [&](Part part) { combine_backward(combine, operands, part); });
      return;
    }
    sum_bags({operands.next(), operands.next<int32_t>(), operands.next(), operands.next(), combine.rows,
              combine.top_k, combine.columns},
             team);
  };
}

}  // namespace
}  // namespace plumbline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumbline::cpu {

PLUMBLINE_PREPARE_WITH_HIGHWAY(PooledLookup, prepare_lookup)
PLUMBLINE_PREPARE_WITH_HIGHWAY(Permute, prepare_permute)
PLUMBLINE_PREPARE_WITH_HIGHWAY(Combine, prepare_combine)

}  // namespace plumbline::cpu
#endif
