#include <gmock/gmock.h>

#include "clusterbench/candidate_layouts.hpp"
#include "core/units.hpp"
#include "model/cluster.hpp"
#include "planner/plan/plan.hpp"
#include "support/errors.hpp"
#include "workload/architecture/model_config.hpp"

namespace plumbline {
namespace {

constexpr int64_t h100_free_bytes = 75 * gibibyte;

Cluster h100s(int64_t count) {
  Cluster cluster = catalogue_cluster(*find_catalogue_device("H100-80GB"));
  cluster.devices = count;
  return cluster;
}

int64_t layers_on(int64_t gpus, int64_t free_bytes, const LayoutSpace& fixed = {}) {
  LayoutSpace space = fixed;
  space.devices = gpus;
  const Job job = job_on(h100s(gpus), {.model = load_model("llama-3.1-8b")});
  return cut_to_fit(job, space, h100s(gpus), free_bytes).model.layers;
}

TEST(CutToFit, KeepsTheMostLayersForWhichThePlannerHasAPlan) {
  const auto has_plan = [](int64_t layers) {
    const Architecture model = load_model("llama-3.1-8b", {fmt::format("num_hidden_layers={}", layers)});
    return !plan({.job = {.model = model, .devices = 1}, .gpu = "H100-80GB"}).search.plans.empty();
  };
  const int64_t layers = layers_on(1, h100_free_bytes);
  EXPECT_TRUE(has_plan(layers));
  EXPECT_FALSE(has_plan(layers + 1));
  EXPECT_EQ(layers_on(8, h100_free_bytes), 32);
}

TEST(CutToFit, HeedsMemoryThatOthersHaveTaken) {
  // 18 bytes for each parameter: 1,051 million in the embedding and the head, and 218 million in a layer.
  const int64_t layers = layers_on(1, 45 * gibibyte, {.micro_batch = 1, .recompute = Recompute::none});
  EXPECT_LT(18e6 * static_cast<double>(1051 + 218 * layers), 45.0 * gibibyte);
  EXPECT_GE(layers, 4);
  EXPECT_THAT(error_message<Error>([] { layers_on(1, 16 * gibibyte); }),
              testing::HasSubstr("not even one layer of"));
}

TEST(CutToFit, SkipsLayerCountsThatTheGivenLayoutCannotHave) {
  EXPECT_GT(layers_on(2, h100_free_bytes, {.pp = 2, .vpp = 2}), layers_on(1, h100_free_bytes));
}

}  // namespace
}  // namespace plumbline
