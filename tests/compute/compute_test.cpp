#include <gmock/gmock.h>

#include <cmath>

#include "backend/host_values.hpp"
#include "compute/kernel_case.hpp"
#include "compute/output_checks.hpp"
#include "compute/sweep.hpp"
#include "support/errors.hpp"
#include "support/ranks.hpp"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<int64_t> axis_of(const std::vector<std::string>& words) {
  Command command;
  add_axis_options(command.options, "m", "");
  return read_axis(parse_arguments(command, words), "m", {7});
}

TEST(Sweep, ARangeExcludesItsStop) {
  EXPECT_THAT(axis_of({"--m_range", "1024", "2048", "256"}), ElementsAre(1024, 1280, 1536, 1792));
  EXPECT_THAT(axis_of({"-m", "3", "1", "3"}), ElementsAre(3, 1));
  EXPECT_THAT(axis_of({}), ElementsAre(7));
  EXPECT_THAT(error_message([] { axis_of({"--m_range", "8", "8", "1"}); }), HasSubstr("is empty"));
  EXPECT_THAT(error_message([] { axis_of({"--m_range", "1", "2000000000", "1"}); }), HasSubstr("a million"));
}

TEST(Sweep, TheLastAxisChangesFastest) {
  EXPECT_THAT(combinations({{1, 2}, {3, 4}}),
              ElementsAre(ElementsAre(1, 3), ElementsAre(1, 4), ElementsAre(2, 3), ElementsAre(2, 4)));
}

TEST(KernelCase, TheCheckFailsUntilTheKernelHasRun) {
  const TestRank rank;
  std::vector<Kernel> kernels{Norm{.rows = 9, .columns = 33}, Dropout{.rows = 5, .columns = 7, .rate = 0.5F}};
  for (unsigned switches = 0; switches < 16; ++switches) {
    kernels.emplace_back(Gemm{.batch = 3,
                              .m = 5,
                              .n = 7,
                              .k = 300,
                              .transpose_a = (switches & 1U) != 0,
                              .transpose_b = (switches & 2U) != 0,
                              .accumulate = (switches & 4U) != 0,
                              .bias = (switches & 8U) != 0});
  }
  const Heads heads{2, 5, 3, 3, 6, 4};
  kernels.insert(kernels.end(),
                 {SortByExpert{9, 5, 2}, PooledLookup{.bags = 3, .bag_size = 4, .columns = 9, .entries = 7}});
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    constexpr DataType type = DataType::fp32;
    kernels.insert(kernels.end(), {HeadNorm{pass, type, heads}, PackLatent{pass, type, heads, 2},
                                   SplitColumns{pass, type, 3, 4, 5}, Route{pass, type, 9, 5, 2},
                                   Permute{pass, type, 9, 7, 2}, Combine{pass, type, 9, 7, 2}});
  }
  for (const GemmRole role : {GemmRole::output, GemmRole::input_gradient, GemmRole::weight_gradient}) {
    kernels.emplace_back(GroupedGemm{role, DataType::fp32, 9, 14, 33, 21, 5});
  }
  for (const Kernel& kernel : kernels) {
    const Case planned = kernel_case(kernel, rank.device->info());
    const auto work = planned.prepare({*rank.device, *rank.stream});
    EXPECT_EQ(rank.device->memory().live_bytes(), planned.memory_bytes);
    EXPECT_NE(work->find_error(), std::nullopt) << describe(kernel).operation << planned.record.key.variant;
    work->run();
    EXPECT_EQ(work->find_error(), std::nullopt) << describe(kernel).operation << planned.record.key.variant;
  }
}

TEST(KernelCase, AnIndexBeyondItsLimitIsCaught) {
  const TestRank rank;
  const Operand choices = describe(Route{.rows = 2, .experts = 5}).operands[1];
  const Buffer buffer = rank.device->memory().allocate(choices.bytes());
  const std::vector<int32_t> values{4, 5};
  rank.device->upload(*rank.stream, buffer.data(), values.data(), choices.bytes());
  EXPECT_EQ(find_non_finite(choices, buffer.data(), {*rank.device, *rank.stream}),
            "element 1 of choices is 5");
}

TEST(KernelCase, AGemmThatIsOffByATenthOfAPercentIsCaught) {
  const TestRank rank;
  const Gemm gemm{.m = 8, .n = 8, .k = 512};
  std::vector<Buffer> buffers;
  std::vector<void*> addresses;
  for (const Operand& operand : describe(gemm).operands) {
    addresses.push_back(buffers.emplace_back(rank.device->memory().allocate(operand.bytes())).data());
    RandomFill fill = operand_fill(operand);
    fill.deviation = operand.name == "a" ? 1.001F : 1;
    rank.device->fill_random(*rank.stream, addresses.back(), fill);
  }
  rank.device->prepare(gemm)->run(*rank.stream, addresses, {});
  EXPECT_THAT(find_gemm_error(gemm, addresses.back(), {*rank.device, *rank.stream}).value_or(""),
              HasSubstr("of the GEMM's output is"));
}

TEST(KernelCase, ALongGemmMayCutItsSumsAsATensorCoreDoesAndMayNotLoseATile) {
  const TestRank rank;
  const Gemm gemm{DataType::bf16, DataType::fp32, 1, 3, 3, 1 << 17, false, true};
  std::vector<Buffer> buffers;
  for (const Operand& operand : describe(gemm).operands) {
    buffers.push_back(rank.device->memory().allocate(operand.bytes()));
    fill_operand(operand, buffers.back().data(), {*rank.device, *rank.stream});
  }
  const auto error_from = [&](int64_t first_term) {
    for (int64_t entry = 0; entry < gemm.m * gemm.n; ++entry) {
      double sum = 0;
      for (int64_t term = first_term; term < gemm.k; ++term) {
        sum += load_value(buffers[0].data(), gemm.type, entry / gemm.n * gemm.k + term) *
               load_value(buffers[1].data(), gemm.type, entry % gemm.n * gemm.k + term);
        // An A100 takes eight terms at a time.
        if (const auto nearest = static_cast<float>(sum); term % 8 == 7) {
          sum = std::abs(nearest) > std::abs(sum) ? std::nextafter(nearest, 0.0F) : nearest;
        }
      }
      store_value(buffers[2].data(), gemm.output_type, entry, sum);
    }
    return find_gemm_error(gemm, buffers[2].data(), {*rank.device, *rank.stream});
  };
  EXPECT_EQ(error_from(0), std::nullopt);
  EXPECT_NE(error_from(16), std::nullopt);
}

}  // namespace
}  // namespace plumbline
