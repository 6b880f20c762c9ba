#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backend/kernels/back_end.hpp"
#include "backend/kernels/shapes.hpp"
#include "backend/random.hpp"
#include "core/error.hpp"

namespace plumbline {
namespace {

using reference::random_operands;
using reference::stretch;
using reference::Tensor;
using reference::Tensors;
using testing::HasSubstr;

constexpr std::array passes{Pass::forward, Pass::backward};
constexpr KernelScalars second_shard{.seed = 9, .first_token = 1000, .shard = 1};

TEST_P(BackEndTest, GemmsMatchWithEverySwitch) {
  for (const auto& [batch, m, n, k] : std::vector<std::array<int64_t, 4>>{{1, 1, 1, 1},
                                                                          {1, 1, 37, 19},
                                                                          {1, 37, 1, 19},
                                                                          {2, 9, 5, 1},
                                                                          {3, 17, 33, 29},
                                                                          {1, 70, 131, 67},
                                                                          {1, 7, 9, 1100}}) {
    for (const Kernel& kernel : gemms(batch, m, n, k)) {
      EXPECT_EQ(fault(kernel), "");
    }
  }
}

TEST_P(BackEndTest, GemmsLargeEnoughToSplitAmongThreadsMatch) {
  EXPECT_EQ(fault(Gemm{.m = 211, .n = 401, .k = 130, .transpose_b = true, .bias = true}), "");
  EXPECT_EQ(fault(Gemm{.m = 37, .n = 41, .k = 6000, .transpose_a = true, .accumulate = true}), "");
  EXPECT_EQ(fault(Gemm{.batch = 2, .m = 33, .n = 50, .k = 2500}), "");
  EXPECT_EQ(fault(Gemm{.batch = 2, .m = 9, .n = 257, .k = 259, .accumulate = true, .bias = true}), "");
  EXPECT_EQ(fault(Gemm{.batch = 13, .m = 5, .n = 257, .k = 259, .transpose_a = true}), "");
}

TEST_P(BackEndTest, GemmsWithAFewRowsOrColumnsMatch) {
  for (const auto& [batch, m, n, k] : std::vector<std::array<int64_t, 4>>{{3, 1, 1, 70},
                                                                          {2, 1, 1101, 37},
                                                                          {5, 2, 35, 33},
                                                                          {1, 3, 301, 131},
                                                                          {2, 4, 64, 64},
                                                                          {1, 4, 40, 1}}) {
    for (const std::vector<Kernel>& kernels : {gemms(batch, m, n, k), gemms(batch, n, m, k)}) {
      for (const Kernel& kernel : kernels) {
        EXPECT_EQ(fault(kernel), "");
      }
    }
  }
}

TEST_P(BackEndTest, GemmsOfNoTokensChangeNothing) {
  EXPECT_EQ(fault(Gemm{.m = 0, .n = 5, .k = 3}), "");
  EXPECT_EQ(fault(Gemm{.m = 5, .n = 3, .k = 0, .transpose_a = true, .accumulate = true}), "");
}

TEST_P(BackEndTest, NarrowGemmsMatchOrAreRefusedByName) {
  for (const DataType type : {DataType::bf16, DataType::fp16}) {
    for (const Kernel& kernel : gemms(2, 19, 35, 45)) {
      Gemm gemm = std::get<Gemm>(kernel);
      gemm.type = type;
      gemm.output_type = gemm.accumulate ? DataType::fp32 : type;
      try {
        EXPECT_EQ(fault(gemm), "");
      } catch (const Unsupported& refusal) {
        EXPECT_THAT(refusal.what(), HasSubstr(to_string(type)));
      }
    }
  }
}

TEST_P(BackEndTest, RowKernelsMatchAtOddSizes) {
  for (const auto& [rows, columns] :
       std::vector<std::array<int64_t, 2>>{{1, 1}, {5, 3}, {3, 64}, {14, 47}, {127, 259}}) {
    for (const Kernel& kernel : row_kernels(rows, columns)) {
      EXPECT_EQ(fault(kernel), "");
    }
  }
}

TEST_P(BackEndTest, HeadKernelsMatchAtOddSizes) {
  for (const auto& [heads, window] : std::vector<std::pair<Heads, int64_t>>{{{1, 1, 1, 1, 2, 1}, 0},
                                                                            {{2, 19, 1, 1, 64, 64}, 0},
                                                                            {{2, 7, 3, 3, 9, 5}, 100},
                                                                            {{2, 67, 6, 2, 38, 21}, 20}}) {
    for (const Kernel& kernel : head_kernels(heads, window)) {
      EXPECT_EQ(fault(kernel, second_shard), "");
    }
  }
}

TEST_P(BackEndTest, FusedAttentionMatchesAcrossTileEdges) {
  if (!has_fp32_attention()) {
    GTEST_SKIP() << "this device has no fused attention in fp32";
  }
  for (const Attention& shape :
       std::vector<Attention>{{.heads = {1, 1, 1, 1, 1, 1}},
                              {.heads = {1, 128, 2, 2, 64, 64}},
                              {.heads = {1, 257, 1, 1, 7, 19}, .dropout = 0.2F},
                              {.heads = {2, 65, 4, 2, 24, 17}, .window = 1},
                              {.heads = {1, 200, 3, 1, 5, 3}, .window = 70, .dropout = 0.5F},
                              {.heads = {1, 290, 2, 2, 4, 4}, .window = 165},
                              {.heads = {1, 33, 2, 1, 192, 128}, .window = 1000}}) {
    for (const Kernel& kernel : fused_attention(shape.heads, shape.window, shape.dropout)) {
      EXPECT_EQ(fault(kernel, second_shard), "");
    }
  }
}

TEST_P(BackEndTest, KernelsMatchAtSeededRandomSizes) {
  uint64_t draws = 0;
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random_bits(3, draws++) % most); };
  for (int trial = 0; trial < 6; ++trial) {
    Heads heads{up_to(2), up_to(140), up_to(3), up_to(2), up_to(40), up_to(40)};
    heads.query_heads *= heads.kv_heads;
    const int64_t window = trial % 2 == 0 ? 0 : up_to(heads.sequence);
    const std::array sizes{up_to(3), up_to(40), up_to(80), up_to(60)};
    for (const std::vector<Kernel>& kernels :
         {gemms(sizes[0], sizes[1], sizes[2], sizes[3]), row_kernels(sizes[1], 2 + sizes[2]),
          head_kernels(heads, window),
          has_fp32_attention() ? fused_attention(heads, window, trial % 3 == 0 ? 0.1F : 0)
                               : std::vector<Kernel>()}) {
      for (const Kernel& kernel : kernels) {
        EXPECT_EQ(fault(kernel), "");
      }
    }
  }
}

TEST_P(BackEndTest, NormsKeepTheirPrecisionOnRowsWithALargeMean) {
  for (const Pass pass : passes) {
    for (const NormKind kind : {NormKind::layer, NormKind::rms}) {
      const Norm norm{.pass = pass, .kind = kind, .rows = 4, .columns = 771};
      for (const double spread : {1.0, 0.0}) {
        Tensors inputs = random_operands(norm, 1);
        stretch(inputs.at("x"), spread, 30000.1);
        EXPECT_EQ(fault(norm, inputs), "");
      }
    }
  }
}

TEST_P(BackEndTest, ActivationsHoldForHugeAndTinyInputs) {
  for (const Pass pass : passes) {
    for (const ActivationFunction function : {ActivationFunction::gelu, ActivationFunction::silu}) {
      const Activation activation{.pass = pass, .function = function, .rows = 3, .columns = 301};
      for (const double size : {1e-20, 5.0, 100.0, 1e4, 1e30}) {
        Tensors inputs = random_operands(activation, 1);
        stretch(inputs.at("x"), size);
        EXPECT_EQ(fault(activation, inputs), "") << size;
      }
    }
  }
}

TEST_P(BackEndTest, SoftmaxHoldsForLargeScores) {
  const CausalSoftmax softmax{.matrices = 2, .sequence = 37, .scale = 0.5F};
  for (const auto& [spread, offset] : std::vector<std::array<double, 2>>{{200, 0}, {3, -1e4}, {1e30, 0}}) {
    Tensors inputs = random_operands(softmax, 1);
    stretch(inputs.at("scores"), spread, offset);
    EXPECT_EQ(fault(softmax, inputs), "");
  }
}

TEST_P(BackEndTest, FusedAttentionHoldsForLargeScores) {
  if (!has_fp32_attention()) {
    GTEST_SKIP() << "this device has no fused attention in fp32";
  }
  // Scores reach the hundreds, and each rounding of one is that much larger an error in its exponential.
  constexpr double score_size = 100;
  const std::vector<Kernel> kernels = fused_attention({1, 150, 2, 1, 16, 16}, 0, 0);
  for (const Kernel& kernel : kernels) {
    Tensors inputs = random_operands(kernel, 1);
    stretch(inputs.at("qkv"), std::sqrt(score_size));
    reference::feed_from(kernels.front(), inputs, usual_scalars);
    EXPECT_EQ(fault(kernel, inputs, usual_scalars, score_size * usual_tolerance), "");
  }
}

TEST_P(BackEndTest, LossStepsMatchOnWholePartAndAllPaddingShardsWithLargeLogits) {
  CrossEntropy loss{.rows = 6, .entries = 37, .vocabulary = 50};
  for (const int64_t shard : {0, 1, 2}) {
    const KernelScalars scalars{.shard = shard, .gradient_scale = 0.5F};
    Tensors inputs = random_operands(CrossEntropy{.rows = loss.rows, .entries = loss.entries}, shard);
    stretch(inputs.at("logits"), 60, -5000);
    inputs["labels"] = {0, 36, 37, 49, 20, 40};
    for (const LossStep step :
         {LossStep::row_max, LossStep::exponentials, LossStep::losses, LossStep::gradient}) {
      loss.step = step;
      reference::feed_from(loss, inputs, scalars);
      EXPECT_EQ(fault(loss, inputs, scalars), "") << "shard " << shard;
      // What other ranks would add to the sum.
      if (step == LossStep::exponentials) {
        stretch(inputs.at("sums"), 1, 1);
      }
    }
  }
}

TEST_P(BackEndTest, EmbeddingsSkipOtherShardsIds) {
  for (const Pass pass : passes) {
    const Embedding embedding{.pass = pass, .rows = 8, .columns = 19, .entries = 10};
    Tensors inputs = random_operands(embedding, 1);
    inputs["ids"] = {9, 10, 19, 20, 0, 13, 13, 29};
    EXPECT_EQ(fault(embedding, inputs, second_shard), "");
  }
}

TEST_P(BackEndTest, DropoutDropsItsShareOfTokenRowsAlikeOnEveryShard) {
  const Dropout dropout{.rows = 200, .columns = 500, .rate = 0.1F};
  const Tensors inputs = random_operands(dropout, 1);
  const Tensor mask = results(dropout, inputs, {.seed = 1}).at("mask");
  const double standard_error = std::sqrt(0.1 * 0.9 / 1e5);
  EXPECT_NEAR(std::accumulate(mask.begin(), mask.end(), 0.0) / 1e5, 0.9, 4 * standard_error);
  EXPECT_TRUE(mask == results(dropout, inputs, {.seed = 1, .shard = 3}).at("mask"));
  EXPECT_FALSE(mask == results(dropout, inputs, {.seed = 2}).at("mask"));
}

TEST_P(BackEndTest, SquareSumKeepsSmallTermsBesideALargeOne) {
  const SquareSum sum{1 << 19};
  Tensors inputs{{"gradient", Tensor(sum.elements, 1)}, {"square_sum", {0}}};
  inputs["gradient"][0] = 8192;
  EXPECT_EQ(fault(sum, inputs), "");
}

TEST_P(BackEndTest, ANanInputReachesTheOutputAndFailsTheCheck) {
  const auto is_nan = [](double value) { return std::isnan(value); };
  for (const auto& [kernel, input, output] :
       std::vector<std::tuple<Kernel, std::string_view, std::string_view>>{
           {Gemm{.m = 3, .n = 3, .k = 3}, "a", "c"},
           {Attention{.heads = {1, 5, 1, 1, 4, 4}}, "qkv", "output"},
           {CausalSoftmax{.sequence = 5}, "scores", "probabilities"},
           {Norm{.columns = 20}, "x", "y"},
           {Activation{.columns = 20}, "x", "y"},
           {CrossEntropy{.step = LossStep::exponentials, .entries = 20, .vocabulary = 20}, "logits", "sums"},
           {Adam{.elements = 20}, "square_sum", "master"}}) {
    if (std::holds_alternative<Attention>(kernel) && !has_fp32_attention()) {
      continue;
    }
    Tensors inputs = random_operands(kernel, 1);
    inputs.at(input)[0] = std::numeric_limits<double>::quiet_NaN();
    EXPECT_TRUE(std::ranges::any_of(results(kernel, inputs).at(output), is_nan))
        << describe(kernel).operation;
    EXPECT_NE(fault(kernel, inputs), "") << describe(kernel).operation;
  }
}

TEST_P(BackEndTest, ContradictorySizesAreRefused) {
  for (const Kernel& kernel : std::vector<Kernel>{
           Attention{.heads = {1, 4, 3, 2, 4, 4}}, Attention{.dropout = 1},
           Rope{.heads = {1, 4, 1, 1, 4, 4}, .rotary_size = 6}, Dropout{.pass = Pass::backward},
           AddPositions{.sequence = 9, .positions = 8}, Norm{.rows = -1}, Route{.experts = 2, .top_k = 3},
           GroupedGemm{.groups = 0}, GroupedGemm{.imbalance = 0.5F}, PackLatent{.heads = {1, 1, 2, 1, 4, 4}},
           PackLatent{.shared_size = 2}, PooledLookup{.entries = 0},
           Permute{.rows = int64_t{1} << 30, .top_k = 4}}) {
    EXPECT_THROW(device->prepare(kernel), InputError) << "kind " << kernel.index();
  }
}

}  // namespace
}  // namespace plumbline
