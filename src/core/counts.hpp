#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace plumbline::inline core {

[[noreturn]] void refuse_overflow();

/// Sizes come from users, so their products and sums throw InputError instead of wrapping.
inline int64_t checked_product(std::initializer_list<int64_t> factors) {
  int64_t result = 1;
  for (const int64_t factor : factors) {
    if (__builtin_mul_overflow(result, factor, &result)) {
      refuse_overflow();
    }
  }
  return result;
}

inline int64_t checked_sum(std::initializer_list<int64_t> terms) {
  int64_t result = 0;
  for (const int64_t term : terms) {
    if (__builtin_add_overflow(result, term, &result)) {
      refuse_overflow();
    }
  }
  return result;
}

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// The divisors of `value`, in ascending order.
std::vector<int64_t> divisors(int64_t value);

}  // namespace plumbline::inline core
