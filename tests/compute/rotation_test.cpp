#include "compute/rotation.hpp"

#include <gtest/gtest.h>

#include <random>

#include "backend/cpu/cpu_device.hpp"
#include "compute/kernel_case.hpp"
#include "core/units.hpp"

namespace plumbline {
namespace {

constexpr int64_t l2_bytes = 50 * mebibyte;
const ColdOperands second_operand(0b10);

Gemm forward_gemm(int64_t tokens, int64_t outputs, int64_t inputs, DataType type = DataType::bf16) {
  return {type, type, 1, tokens, outputs, inputs, false, true};
}

TEST(Rotation, NoSampleReturnsToACopyThatTheCacheCouldStillHold) {
  std::mt19937_64 random(7);
  const auto size = [&] { return static_cast<int64_t>(1 + random() % (int64_t{1} << (1 + random() % 15))); };
  for (int trial = 0; trial < 500; ++trial) {
    const KernelFacts facts = describe(forward_gemm(size(), size(), size()));
    const Rotation rotation = rotation_for(facts, second_operand, l2_bytes);
    int64_t round_bytes = 0;
    for (size_t index = 0; index < facts.operands.size(); ++index) {
      const int64_t bytes = facts.operands[index].bytes();
      EXPECT_EQ(rotation.operands[index], index == 1 || bytes > l2_bytes);
      round_bytes += rotation.operands[index] ? rotation.copies * bytes : 0;
    }
    EXPECT_TRUE(round_bytes >= 4 * l2_bytes || rotation.most_calls == rotation.copies);
    EXPECT_LE(rotation.held_bytes(facts), facts.operand_bytes() + 4 * l2_bytes + mebibyte);
  }
}

TEST(Rotation, ALookupInALargeTableIsNotRepeatedWithinASample) {
  const KernelFacts lookup{.bytes = mebibyte, .operands = {{"table", DataType::bf16, gibibyte}}};
  const Rotation rotation = rotation_for(lookup, ColdOperands(1), l2_bytes);
  EXPECT_EQ(rotation.copies, 1);
  EXPECT_EQ(rotation.most_calls, 1);
}

TEST(Rotation, EveryCopyGivesTheRightResultInTheMemoryThatWasDeclared) {
  const Gemm gemm = forward_gemm(5, 7, 11, DataType::fp32);
  const Rotation rotation = rotation_for(describe(gemm), second_operand, 500);
  ASSERT_EQ(rotation.copies, 7);
  const auto device = open_cpu_device({.memory_bytes = gibibyte, .free_memory_bytes = gibibyte});
  const auto stream = device->create_stream();
  const Case planned = kernel_case(gemm, device->info(), rotation);
  const auto work = planned.prepare({*device, *stream});
  int64_t held_bytes = 0;
  for (const Buffer* buffer : work->buffers()) {
    held_bytes += buffer->bytes();
  }
  EXPECT_EQ(held_bytes, planned.memory_bytes);
  for (int call = 0; call < 8; ++call) {
    const Buffer& result = *work->buffers().back();
    device->fill_bytes(*stream, result.data(), poison_byte, result.bytes());
    work->run();
    EXPECT_EQ(work->find_error(), std::nullopt) << call;
  }
}

}  // namespace
}  // namespace plumbline
