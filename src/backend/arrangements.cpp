#include "backend/arrangements.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>

#include "backend/random.hpp"
#include "core/counts.hpp"

namespace plumbline::inline backend {
namespace {

/// std::shuffle is not used, because its result differs between standard libraries.
void scatter(std::span<int32_t> values, uint64_t seed) {
  for (size_t count = values.size(); count > 1; --count) {
    std::swap(values[count - 1], values[random_bits(seed, count) % count]);
  }
}

}  // namespace

std::vector<int64_t> uneven_loads(int64_t groups, int64_t rows, double imbalance) {
  const auto count = static_cast<double>(groups);
  const auto total = static_cast<double>(rows);
  const int64_t busiest =
      std::max<int64_t>(std::llround(std::min(imbalance, count) * total / count), ceil_div(rows, groups));
  std::vector<int64_t> loads{busiest};
  int64_t left = rows - busiest;
  const double others = std::max(count - 1, 1.0);
  const double mean = static_cast<double>(left) / others;
  const double spread = std::min(mean, static_cast<double>(busiest) - mean);
  double rows_so_far = 0;
  for (int64_t later = groups - 2; later >= 0; --later) {
    // Rounding the running total keeps the errors from piling up on the last group.
    rows_so_far += mean + spread * (static_cast<double>(2 * later + 1) / others - 1);
    const int64_t wanted = std::llround(rows_so_far) - (rows - busiest - left);
    loads.push_back(
        std::clamp(wanted, std::max<int64_t>(left - later * busiest, 0), std::min(left, busiest)));
    left -= loads.back();
  }
  std::ranges::sort(loads, std::greater());
  return loads;
}

std::vector<int32_t> random_arrangement(const Operand& operand, uint64_t seed) {
  std::vector<int32_t> values(operand.elements);
  if (operand.content == Content::permutation) {
    std::iota(values.begin(), values.end(), 0);
    scatter(values, seed);
    return values;
  }
  const std::span loads = std::span(values).subspan(1);
  std::ranges::transform(uneven_loads(std::ssize(loads), operand.index_limit - 1, operand.imbalance),
                         loads.begin(), [](int64_t load) { return static_cast<int32_t>(load); });
  scatter(loads, seed);
  std::partial_sum(values.begin(), values.end(), values.begin());
  return values;
}

}  // namespace plumbline::inline backend
