#include "compute/peak_search.hpp"
#include "core/ranges.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

namespace plumbline::inline compute {
namespace {

struct Trial {
  Gemm shape;
  double flops_per_second;
};

std::vector<Gemm> all_layouts(Gemm shape) {
  std::vector<Gemm> shapes;
  for (const unsigned layout : {0U, 1U, 2U, 3U}) {
    shape.transpose_a = (layout & 1U) != 0;
    shape.transpose_b = (layout & 2U) != 0;
    shapes.push_back(shape);
  }
  return shapes;
}

std::vector<Gemm> along(int64_t Gemm::* dimension, Gemm shape, const Gemm& start) {
  constexpr std::array<int64_t, 8> quarters{1, 2, 3, 4, 6, 8, 12, 16};
  // Larger GEMMs are no faster, and take longer to measure.
  const int64_t most_work = 16 * start.m * start.n * start.k;
  std::vector<Gemm> shapes;
  for (const int64_t multiple : quarters) {
    shape.*dimension = start.*dimension * multiple / 4;
    if (shape.m * shape.n * shape.k <= most_work) {
      shapes.push_back(shape);
    }
  }
  return shapes;
}

}  // namespace

std::vector<Gemm> search_fast_gemms(const Gemm& start, const RateMeter& rates_of, size_t count) {
  constexpr int most_rounds = 4;
  constexpr double least_gain = 1.005;
  // The trials are kept sorted, fastest first.
  std::vector<Trial> trials;
  std::set<std::tuple<int64_t, int64_t, int64_t, bool, bool>> tried;
  const auto try_all = [&](std::vector<Gemm> shapes) {
    std::erase_if(shapes, [&](const Gemm& shape) {
      return !tried.emplace(shape.m, shape.n, shape.k, shape.transpose_a, shape.transpose_b).second;
    });
    const std::vector<double> rates = shapes.empty() ? std::vector<double>() : rates_of(shapes);
    for (size_t index = 0; index < shapes.size(); ++index) {
      if (rates[index] > 0) {
        trials.push_back({shapes[index], rates[index]});
      }
    }
    std::ranges::stable_sort(trials, std::greater(), &Trial::flops_per_second);
  };
  try_all(all_layouts(start));
  for (int round = 0; round < most_rounds && !trials.empty(); ++round) {
    const double before = trials.front().flops_per_second;
    for (const auto dimension : {&Gemm::m, &Gemm::n, &Gemm::k}) {
      try_all(along(dimension, trials.front().shape, start));
    }
    try_all(all_layouts(trials.front().shape));
    if (trials.front().flops_per_second < before * least_gain) {
      break;
    }
  }
  trials.resize(std::min(count, trials.size()));
  return transformed(trials, &Trial::shape);
}

}  // namespace plumbline::inline compute
