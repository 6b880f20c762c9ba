#include "clusterbench/in_step.hpp"

#include <gmock/gmock.h>

#include "backend/cpu/cpu_device.hpp"
#include "core/units.hpp"
#include "profile/keys.hpp"

namespace plumbline {
namespace {

constexpr int64_t cache_bytes = 24 * mebibyte;

class Idle : public TimedWork {
 public:
  explicit Idle(Buffer operand) : operand_(std::move(operand)) {}
  void run() override {}
  std::optional<std::string> find_error() override { return std::nullopt; }

 private:
  Buffer operand_;
};

Case kernel_of(int64_t bytes) {
  return {.memory_bytes = bytes, .prepare = [bytes](const CaseContext& context) {
            return std::make_unique<Idle>(context.device.memory().allocate(bytes));
          }};
}

Case collective_of(int64_t bytes, int64_t nodes) {
  Case planned = kernel_of(bytes);
  planned.record.family = family::collective;
  planned.record.key.group.nodes = nodes;
  return planned;
}

/// What the case really takes beyond its operand, which it must also have declared.
int64_t swept_bytes(const Case& plain, bool outgrown) {
  const Case planned = as_in_step(plain, {.outgrown = outgrown}, {.cache_bytes = cache_bytes, .threads = 1});
  const auto device = open_cpu_device({.memory_bytes = gibibyte, .free_memory_bytes = gibibyte});
  const auto stream = device->create_stream();
  const auto work = planned.prepare({*device, *stream});
  work->set_up();
  EXPECT_EQ(device->memory().peak_bytes(), planned.memory_bytes);
  return device->memory().peak_bytes() - plain.memory_bytes;
}

TEST(InStep, SweepsTheLastCacheBeforeACollectiveWithinANodeOfAStepThatOutgrowsIt) {
  EXPECT_EQ(swept_bytes(collective_of(mebibyte, 1), true), cache_bytes);
}

TEST(InStep, SweepsOnlyTheCoresOwnCachesBeforeOtherSmallWork) {
  const auto is_for_a_core = testing::AllOf(testing::Ge(2 * mebibyte), testing::Lt(cache_bytes / 2));
  EXPECT_THAT(swept_bytes(collective_of(mebibyte, 1), false), is_for_a_core);
  EXPECT_THAT(swept_bytes(collective_of(mebibyte, 2), true), is_for_a_core);
  EXPECT_THAT(swept_bytes(kernel_of(mebibyte), true), is_for_a_core);
}

TEST(InStep, SweepsNothingBeforeWorkThatDoesSoItself) {
  EXPECT_EQ(swept_bytes(collective_of(2 * cache_bytes, 1), true), 0);
  EXPECT_EQ(swept_bytes(kernel_of(2 * cache_bytes), true), 0);
}

}  // namespace
}  // namespace plumbline
