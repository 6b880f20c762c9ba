#include "core/counts.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace plumbline::inline core {

void refuse_overflow() {
  throw InputError("these sizes need more than 2^63 bytes or operations; use smaller ones");
}

std::vector<int64_t> divisors(int64_t value) {
  std::vector<int64_t> found;
  for (int64_t small = 1; small <= value / small; ++small) {
    if (value % small == 0) {
      found.push_back(small);
      if (small != value / small) {
        found.push_back(value / small);
      }
    }
  }
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace plumbline::inline core
