#pragma once

#include <cstdint>
#include <string_view>

// Random values are functions of a seed and a global index, so every layout, thread count and back end
// sees the same ones.

// NOLINTNEXTLINE(modernize-concat-nested-namespaces): nvcc compiles this header as C++17.
namespace plumbline {
inline namespace backend {

/// The SplitMix64 generator's output for state `seed` after `index` + 1 steps.
constexpr uint64_t random_bits(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

constexpr uint64_t named_seed(uint64_t seed, std::string_view name) {
  for (const char letter : name) {
    seed = random_bits(seed, static_cast<unsigned char>(letter));
  }
  return seed;
}

/// In [0, 1).
constexpr float random_uniform(uint64_t bits) { return static_cast<float>(bits >> 40U) * 0x1p-24F; }

/// Close to normal, with mean 0 and deviation 1: the sum of four uniform values.
constexpr float random_normal(uint64_t bits) {
  const uint64_t sum =
      (bits & 0xFFFFU) + ((bits >> 16U) & 0xFFFFU) + ((bits >> 32U) & 0xFFFFU) + (bits >> 48U);
  return static_cast<float>(static_cast<int32_t>(sum) - 2 * 0xFFFF) * (1.7320508F / 0x10000);
}

/// The key of one row of a dropout mask. Token rows have head 0.
constexpr uint32_t dropout_row_key(uint64_t seed, int64_t global_token, int64_t global_head) {
  const uint64_t token_seed = random_bits(seed, static_cast<uint64_t>(global_token));
  return static_cast<uint32_t>(random_bits(token_seed, static_cast<uint64_t>(global_head)));
}

/// 24 random bits from 32-bit arithmetic, which vectorises on every CPU. The multipliers are
/// MurmurHash3's.
constexpr uint32_t dropout_bits(uint32_t row_key, uint32_t column) {
  uint32_t bits = row_key + column * 0x9E3779B9U;
  bits = (bits ^ (bits >> 16U)) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 13U)) * 0xC2B2AE35U;
  return bits >> 8U;
}

/// An element is kept if its dropout_bits are at least this.
constexpr uint32_t dropout_threshold(float rate) { return static_cast<uint32_t>(rate * 0x1p24F); }

}  // namespace backend
}  // namespace plumbline
