// What the vector kernels share. Highway compiles this once for each instruction set, hence the guard.
#if defined(PLUMBLINE_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMBLINE_VECTORS_INL
#undef PLUMBLINE_VECTORS_INL
#else
#define PLUMBLINE_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include "backend/random.hpp"

HWY_BEFORE_NAMESPACE();
namespace plumbline::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> floats;
inline constexpr hn::RebindToUnsigned<hn::ScalableTag<float>> words;
inline constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> octets;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Words = hn::Vec<hn::RebindToUnsigned<hn::ScalableTag<float>>>;
using Mask = hn::Mask<hn::ScalableTag<float>>;

/// The build leaves out the instruction sets whose vectors have no fixed size.
inline constexpr int64_t lanes = hn::MaxLanes(floats);
inline constexpr int64_t line_floats = 16;
inline constexpr float lowest = std::numeric_limits<float>::lowest();
inline constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

HWY_API Floats all(float value) { return hn::Set(floats, value); }
HWY_API float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(floats, values)); }
HWY_API float max_of(Floats values) { return hn::GetLane(hn::MaxOfLanes(floats, values)); }

// Kernels reach their operands through these, which convert between a stored type and the working one.
HWY_API Floats load(const float* source) { return hn::LoadU(floats, source); }
HWY_API void store(Floats values, float* destination) { hn::StoreU(values, floats, destination); }

HWY_API Mask load(const uint8_t* source) {
  return hn::RebindMask(floats, hn::Ne(hn::PromoteTo(words, hn::LoadU(octets, source)), hn::Zero(words)));
}

HWY_API void store(Mask mask, uint8_t* destination) {
  const hn::RebindToSigned<hn::ScalableTag<float>> integers;
  const auto ones = hn::IfThenElseZero(hn::RebindMask(integers, mask), hn::Set(integers, 1));
  hn::StoreU(hn::DemoteTo(octets, ones), octets, destination);
}

/// Prefetches `elements` ahead. That may be beyond the operand, so no pointer to it is formed.
HWY_API void fetch_ahead(const float* place, int64_t elements = 512) {
  __builtin_prefetch(
      __builtin_bit_cast(const void*, reinterpret_cast<uintptr_t>(place) + elements * sizeof(float)));
}

/// A whole vector's place in a row.
struct WholeVector {
  int64_t offset;

  template <typename Element>
  HWY_INLINE auto get(const Element* row) const {
    return load(row + offset);
  }
  template <typename Values, typename Element>
  HWY_INLINE void put(Values values, Element* row) const {
    store(values, row + offset);
  }
  /// Replaces the lanes beyond the row's end.
  HWY_INLINE Floats padded(Floats values, float /*padding*/) const { return values; }
};

/// The place of a row's last few elements. The other lanes read as zero, and their memory is not touched.
struct PartVector {
  int64_t offset;
  size_t count;

  template <typename Element>
  HWY_INLINE auto get(const Element* row) const {
    if constexpr (!HWY_MEM_OPS_MIGHT_FAULT && std::is_same_v<Element, float>) {
      return hn::MaskedLoad(hn::FirstN(floats, count), floats, row + offset);
    } else {
      Element whole[lanes] = {};
      std::memcpy(whole, row + offset, count * sizeof(Element));
      return load(whole);
    }
  }
  template <typename Values, typename Element>
  HWY_INLINE void put(Values values, Element* row) const {
    if constexpr (!HWY_MEM_OPS_MIGHT_FAULT && std::is_same_v<Element, float>) {
      hn::BlendedStore(values, hn::FirstN(floats, count), floats, row + offset);
    } else {
      Element whole[lanes];
      store(values, whole);
      std::memcpy(row + offset, whole, count * sizeof(Element));
    }
  }
  HWY_INLINE Floats padded(Floats values, float padding) const {
    return hn::IfThenElse(hn::FirstN(floats, count), values, all(padding));
  }
};

/// Calls `body` with each place in a row of `count` elements.
template <typename Body>
HWY_API void for_each_vector(int64_t count, const Body& body) {
  int64_t offset = 0;
  for (; offset + lanes <= count; offset += lanes) {
    body(WholeVector{offset});
  }
  if (lanes > 1 && offset < count) {
    body(PartVector{offset, static_cast<size_t>(count - offset)});
  }
}

/// e^x to about 3e-7. Unlike Highway's, it holds everywhere: 0 below -87, infinity from 88.4, NaN for NaN.
HWY_API Floats exponential(Floats x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds, and leaves n + 127, the exponent of 2^n, in the low bits.
  const Floats shifter = all(0x1.8p23F + 127);
  constexpr float ln2_high = 0x1.63p-1F;
  constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
  const Floats capped = hn::IfThenElse(hn::Gt(x, all(89)), all(89), x);
  const Floats shifted = hn::MulAdd(capped, all(std::numbers::log2e_v<float>), shifter);
  const Floats n = shifted - shifter;
  const Floats r = hn::NegMulAdd(n, all(ln2_low), hn::NegMulAdd(n, all(ln2_high), capped));
  Floats series = hn::MulAdd(r, all(1.0F / 720), all(1.0F / 120));
  series = hn::MulAdd(series, r, all(1.0F / 24));
  series = hn::MulAdd(series, r, all(1.0F / 6));
  series = hn::MulAdd(series, r, all(0.5F));
  series = hn::MulAdd(series, r, all(1));
  series = hn::MulAdd(series, r, all(1));
  const Floats power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(words, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, all(-87)), series * power);
}

/// e^x for an x of at most 0, in fewer instructions. Its error grows with -x, where the result
/// no longer counts in a sum that includes e^0.
HWY_API Floats decay(Floats x) {
  const Floats shifter = all(0x1.8p23F + 127);
  const Floats log2e = all(std::numbers::log2e_v<float>);
  const Floats shifted = hn::MulAdd(x, log2e, shifter);
  const Floats r = hn::MulSub(x, log2e, shifted - shifter);
  // The minimax polynomial of 2^r from -1/2 to 1/2, whose error is 1e-7.
  Floats series = hn::MulAdd(r, all(0.0013264727F), all(0.009671513F));
  series = hn::MulAdd(series, r, all(0.055507336F));
  series = hn::MulAdd(series, r, all(0.24022242F));
  series = hn::MulAdd(series, r, all(0.693147F));
  series = hn::MulAdd(series, r, all(1));
  const Floats power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(words, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, all(-87)), series * power);
}

/// Where `dropout_bits(row_keys, columns)` reaches `threshold`.
HWY_API Mask kept_by_dropout(Words row_keys, Words columns, uint32_t threshold) {
  const hn::RebindToSigned<hn::ScalableTag<float>> integers;
  Words bits = row_keys + columns * hn::Set(words, 0x9E3779B9U);
  bits = hn::Xor(bits, hn::ShiftRight<16>(bits)) * hn::Set(words, 0x85EBCA6BU);
  bits = hn::Xor(bits, hn::ShiftRight<13>(bits)) * hn::Set(words, 0xC2B2AE35U);
  return hn::RebindMask(floats, hn::Gt(hn::BitCast(integers, hn::ShiftRight<8>(bits)),
                                       hn::Set(integers, static_cast<int32_t>(threshold) - 1)));
}

}  // namespace plumbline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
