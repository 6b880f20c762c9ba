#include "backend/host_values.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace plumbline::inline backend {
namespace {

template <typename Stored>
Stored load_as(const void* array, int64_t index) {
  Stored value{};
  std::memcpy(&value, static_cast<const char*>(array) + index * sizeof(Stored), sizeof(Stored));
  return value;
}

template <typename Stored>
void store_as(void* array, int64_t index, Stored value) {
  std::memcpy(static_cast<char*>(array) + index * sizeof(Stored), &value, sizeof(Stored));
}

/// A narrow floating-point format, which C++20 has no type for.
struct NarrowFormat {
  int exponent_bits;
  int mantissa_bits;
  /// E4M3 has no infinity: its top exponent holds numbers, and only all ones is NaN.
  bool has_infinity;

  int lowest_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  uint32_t nan_bits() const { return sign_bit() - 1; }
  uint32_t overflow_bits() const { return has_infinity ? sign_bit() - (1U << mantissa_bits) : nan_bits(); }

  double decode(uint32_t bits) const {
    const uint32_t magnitude = bits & nan_bits();
    const int exponent = static_cast<int>(magnitude >> mantissa_bits);
    const uint32_t significand =
        (magnitude & ((1U << mantissa_bits) - 1)) | (exponent > 0 ? 1U << mantissa_bits : 0);
    double value = std::ldexp(significand, std::max(exponent, 1) - 1 + lowest_exponent() - mantissa_bits);
    if (magnitude >= overflow_bits()) {
      value = has_infinity && magnitude == overflow_bits() ? std::numeric_limits<double>::infinity()
                                                           : std::numeric_limits<double>::quiet_NaN();
    }
    return (bits & sign_bit()) != 0 ? -value : value;
  }

  uint32_t encode(double value) const {
    const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    if (!std::isfinite(value)) {
      return sign | (std::isnan(value) ? nan_bits() : overflow_bits());
    }
    const int exponent = std::max(std::ilogb(value), lowest_exponent());
    // A significand that rounds up to 2 carries into the exponent, as it should.
    const auto significand =
        static_cast<uint32_t>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
    const uint32_t bits =
        (static_cast<uint32_t>(exponent - lowest_exponent()) << mantissa_bits) + significand;
    return sign | std::min(bits, overflow_bits());
  }
};

constexpr NarrowFormat fp16_format{5, 10, true};
constexpr NarrowFormat bf16_format{8, 7, true};
constexpr NarrowFormat fp8_format{4, 3, false};

}  // namespace

double load_value(const void* array, DataType type, int64_t index) {
  switch (type) {
    case DataType::fp64: return load_as<double>(array, index);
    case DataType::fp32:
    case DataType::tf32: return load_as<float>(array, index);
    case DataType::fp16: return fp16_format.decode(load_as<uint16_t>(array, index));
    case DataType::bf16: return std::bit_cast<float>(uint32_t{load_as<uint16_t>(array, index)} << 16U);
    case DataType::fp8: return fp8_format.decode(load_as<uint8_t>(array, index));
    case DataType::int64: return static_cast<double>(load_as<int64_t>(array, index));
    case DataType::int32: return load_as<int32_t>(array, index);
    case DataType::uint8: break;
  }
  return load_as<uint8_t>(array, index);
}

void store_value(void* array, DataType type, int64_t index, double value) {
  switch (type) {
    case DataType::fp64: return store_as(array, index, value);
    case DataType::fp32:
    case DataType::tf32: return store_as(array, index, static_cast<float>(value));
    case DataType::fp16: return store_as(array, index, static_cast<uint16_t>(fp16_format.encode(value)));
    case DataType::bf16: return store_as(array, index, static_cast<uint16_t>(bf16_format.encode(value)));
    case DataType::fp8: return store_as(array, index, static_cast<uint8_t>(fp8_format.encode(value)));
    case DataType::int64: return store_as(array, index, static_cast<int64_t>(std::llrint(value)));
    case DataType::int32: return store_as(array, index, static_cast<int32_t>(std::llrint(value)));
    case DataType::uint8: return store_as(array, index, static_cast<uint8_t>(std::llrint(value)));
  }
}

double unit_roundoff(DataType type) {
  switch (type) {
    case DataType::fp64: return 0x1p-53;
    case DataType::fp32: return 0x1p-24;
    case DataType::tf32:
    case DataType::fp16: return 0x1p-11;
    case DataType::bf16: return 0x1p-8;
    case DataType::fp8: return 0x1p-4;
    default: return 0;
  }
}

}  // namespace plumbline::inline backend
