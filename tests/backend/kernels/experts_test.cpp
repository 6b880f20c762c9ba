#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/kernels/back_end.hpp"
#include "backend/kernels/shapes.hpp"
#include "backend/random.hpp"

namespace plumbline {
namespace {

using reference::random_operands;
using reference::Tensor;
using reference::Tensors;

TEST_P(BackEndTest, ExpertKernelsMatchAtOddAndSeededRandomSizes) {
  std::vector<std::array<int64_t, 4>> sizes{
      {1, 1, 1, 1}, {0, 5, 3, 2}, {3, 16, 16, 16}, {9, 47, 35, 1}, {131, 259, 67, 5}};
  uint64_t draws = 0;
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random_bits(5, draws++) % most); };
  for (int trial = 0; trial < 6; ++trial) {
    sizes.push_back({4 + up_to(40), up_to(150), 3 + up_to(40), up_to(4)});
  }
  for (const auto& [rows, columns, experts, top_k] : sizes) {
    for (const Kernel& kernel : expert_kernels(rows, columns, experts, top_k)) {
      EXPECT_EQ(fault(kernel), "");
    }
  }
}

TEST_P(BackEndTest, TheSortIsStableWhenThreadsShareIt) {
  const SortByExpert sort{9001, 13, 4};
  const Tensors inputs = random_operands(sort, 1);
  Tensors expected = inputs;
  reference::run(sort, expected, {});
  EXPECT_TRUE(results(sort, inputs) == expected);
}

TEST_P(BackEndTest, GroupedGemmsSkipEmptyGroups) {
  for (const GemmRole product : {GemmRole::output, GemmRole::input_gradient, GemmRole::weight_gradient}) {
    const GroupedGemm gemm{.product = product, .groups = 7, .rows = 41, .inputs = 83, .outputs = 67};
    for (const Tensor& offsets : {Tensor{0, 0, 1, 1, 38, 41, 41, 41}, Tensor{0, 0, 0, 0, 0, 0, 0, 41}}) {
      Tensors inputs = random_operands(gemm, 1);
      inputs["offsets"] = offsets;
      EXPECT_EQ(fault(gemm, inputs), "");
    }
  }
}

TEST_P(BackEndTest, TheRouterHoldsForExtremeAndEqualLogits) {
  for (const Kernel& kernel : expert_kernels(9, 1, 37, 4)) {
    if (const auto* route = std::get_if<Route>(&kernel)) {
      // Sigmoids of logits near -300 are all 0 in fp32, and only their proportions can be kept.
      const double low = route->normalize ? -300 : -30;
      for (const auto& [spread, offset] :
           std::vector<std::array<double, 2>>{{0, 1}, {8, 0}, {2, low}, {2, 40}}) {
        Tensors inputs = random_operands(kernel, 1);
        reference::stretch(inputs.at("logits"), spread, offset);
        EXPECT_EQ(fault(kernel, inputs, usual_scalars, 10 * usual_tolerance), "") << spread << " " << offset;
      }
    }
  }
}

TEST_P(BackEndTest, TheRouterChoosesDistinctExpertsWhateverItsLogits) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Route route{.rows = 2, .experts = 3, .top_k = 3};
  const Tensors after = results(route, {{"logits", {-infinity, 0, -infinity, 1, std::nan(""), 2}}});
  const Tensor& choices = after.at("choices");
  EXPECT_THAT(Tensor(choices.begin(), choices.begin() + 3), testing::ElementsAre(1, 0, 2));
  EXPECT_THAT(Tensor(choices.begin() + 3, choices.end()), testing::UnorderedElementsAre(0, 1, 2));
  EXPECT_EQ(after.at("weights")[0], 1);
  EXPECT_TRUE(std::isnan(after.at("weights")[3]));
}

TEST_P(BackEndTest, PooledLookupsMatchForEmptyAndLongBags) {
  EXPECT_EQ(fault(PooledLookup{.bags = 3, .bag_size = 0, .columns = 40, .entries = 2}), "");
  EXPECT_EQ(fault(PooledLookup{.bags = 7, .bag_size = 101, .columns = 128 + 64 + 32 + 16 + 3, .entries = 53}),
            "");
}

}  // namespace
}  // namespace plumbline
