#include "compute/peak_search.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

namespace plumbline {
namespace {

struct Trial {
  Gemm shape;
  double flops_per_second;
};

class Climb {
 public:
  explicit Climb(const RateMeter& rates_of) : rates_of_(rates_of) {}

  void try_all(std::vector<Gemm> shapes) {
    std::erase_if(shapes, [&](const Gemm& shape) {
      return !tried_.emplace(shape.m, shape.n, shape.k, shape.transpose_a, shape.transpose_b).second;
    });
    const std::vector<double> rates = shapes.empty() ? std::vector<double>() : rates_of_(shapes);
    for (size_t index = 0; index < shapes.size(); ++index) {
      if (rates[index] > 0) {
        trials.push_back({shapes[index], rates[index]});
      }
    }
    std::stable_sort(trials.begin(), trials.end(), [](const Trial& left, const Trial& right) {
      return left.flops_per_second > right.flops_per_second;
    });
  }

  /// Fastest first.
  std::vector<Trial> trials;

 private:
  const RateMeter& rates_of_;
  std::set<std::tuple<int64_t, int64_t, int64_t, bool, bool>> tried_;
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
  // Larger products only take longer to measure.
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
  constexpr double telling_gain = 1.005;
  Climb climb(rates_of);
  climb.try_all(all_layouts(start));
  for (int round = 0; round < most_rounds && !climb.trials.empty(); ++round) {
    const double before = climb.trials.front().flops_per_second;
    for (const auto dimension : {&Gemm::m, &Gemm::n, &Gemm::k}) {
      climb.try_all(along(dimension, climb.trials.front().shape, start));
    }
    climb.try_all(all_layouts(climb.trials.front().shape));
    if (climb.trials.front().flops_per_second < before * telling_gain) {
      break;
    }
  }
  std::vector<Gemm> best(std::min(count, climb.trials.size()));
  std::transform(climb.trials.begin(), climb.trials.begin() + std::ssize(best), best.begin(),
                 [](const Trial& trial) { return trial.shape; });
  return best;
}

}  // namespace plumbline
