#pragma once

#include <compare>
#include <cstdint>

#include "core/counts.hpp"

namespace plumbline {

/// A size from a file's header, for long formulas: its sums and products throw InputError instead of
/// wrapping.
class Count {
 public:
  constexpr Count(int64_t value = 0) : value_(value) {}
  int64_t value() const { return value_; }

  // The search does little but these, so the functions that throw are called only to do that.
  friend Count operator+(Count left, Count right) {
    int64_t sum = 0;
    return __builtin_add_overflow(left.value_, right.value_, &sum) ? checked_sum({left.value_, right.value_})
                                                                   : sum;
  }
  friend Count operator*(Count left, Count right) {
    int64_t product = 0;
    return __builtin_mul_overflow(left.value_, right.value_, &product)
               ? checked_product({left.value_, right.value_})
               : product;
  }
  friend Count operator-(Count left, Count right) { return left + right * -1; }
  /// Rounds down. A header can make any divisor 0, which gives 0.
  friend Count operator/(Count left, Count right) {
    return right.value_ == 0 ? 0 : left.value_ / right.value_;
  }
  Count& operator+=(Count other) { return *this = *this + other; }
  friend auto operator<=>(Count, Count) = default;

  friend Count larger(Count left, Count right) { return left < right ? right : left; }
  friend Count smaller(Count left, Count right) { return left < right ? left : right; }
  friend Count padded(Count count, int64_t multiple) {
    return (count + (multiple - 1)) / multiple * multiple;
  }

 private:
  int64_t value_;
};

}  // namespace plumbline
