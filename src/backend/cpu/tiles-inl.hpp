// Copies and GEMMs of tiles that fit the cache. Highway compiles this once for each instruction set.
#if defined(PLUMBLINE_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMBLINE_TILES_INL
#undef PLUMBLINE_TILES_INL
#else
#define PLUMBLINE_TILES_INL
#endif

#include <algorithm>

#include "backend/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plumbline::cpu::HWY_NAMESPACE {

struct ConstRows {
  const float* data;
  int64_t stride;

  const float* operator[](int64_t row) const { return data + row * stride; }
  ConstRows from(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }
};

struct Rows {
  float* data;
  int64_t stride;

  float* operator[](int64_t row) const { return data + row * stride; }
  Rows from(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }
  operator ConstRows() const { return {data, stride}; }
};

inline void copy_rows(ConstRows source, int64_t rows, int64_t columns, Rows destination, float scale = 1,
                      bool accumulate = false) {
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](auto at) HWY_ATTR {
      // Rows that lie far apart are beyond the processor's own prefetching.
      fetch_ahead(source[row] + at.offset, 8 * source.stride);
      fetch_ahead(destination[row] + at.offset, 8 * destination.stride);
      const Floats before = accumulate ? at.get(destination[row]) : all(0);
      at.put(hn::MulAdd(at.get(source[row]), all(scale), before), destination[row]);
    });
  }
}

/// Splitting a square's elements into evens and odds, log2(lanes) times, swaps row and column indices.
HWY_API void transpose_square(ConstRows source, Rows destination) {
  Floats square[lanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < lanes; ++i) {
    square[i] = load(source[i]);
  }
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t span = 1; span < lanes; span *= 2) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < lanes; ++i) {
      if ((i & span) == 0) {
        const Floats evens = hn::ConcatEven(floats, square[i + span], square[i]);
        square[i + span] = hn::ConcatOdd(floats, square[i + span], square[i]);
        square[i] = evens;
      }
    }
  }
#endif
#pragma GCC unroll 16
  for (int64_t i = 0; i < lanes; ++i) {
    store(square[i], destination[i]);
  }
}

/// Both sizes are multiples of the vector's lanes.
inline void transpose(float* source, int64_t rows, int64_t columns, float* destination) {
  for (int64_t row = 0; row < rows; row += lanes) {
    for (int64_t column = 0; column < columns; column += lanes) {
      transpose_square({source + row * columns + column, columns}, {destination + column * rows + row, rows});
    }
  }
}

/// c[rows, columns] = addend + a[rows, depth] b[depth, columns], with columns a multiple of the vector's
/// lanes. Elements of `a` are broadcast one by one, so it may lie either way round and nothing is repacked.
struct TileGemm {
  const float* a;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  ConstRows b;
  Rows c;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// The addend is absent, c itself, or a bias with a stride of 0.
  ConstRows addend{};
  /// Memory that is needed later. Each step of the contraction prefetches the start of one row.
  ConstRows ahead{};
};

/// Six rows of this many vectors, and one row of b, fit the registers: 32 with AVX-512 and NEON, else 16.
inline constexpr int block_rows = 6;
inline constexpr int widest_block_vectors = lanes >= 16 || HWY_ARCH_ARM_A64 ? 4 : 2;

template <int Rows, int Vectors, bool Fetches>
HWY_NOINLINE void multiply_block(const TileGemm& gemm, int64_t first_row, int64_t first_column) {
  const int64_t a_row_stride = gemm.a_row_stride;
  const int64_t a_depth_stride = gemm.a_depth_stride;
  const int64_t b_stride = gemm.b.stride;
  const float* ahead = gemm.ahead.data;
  const int64_t ahead_stride = gemm.ahead.stride;
  int64_t ahead_offset = 0;
  const int64_t c_stride = gemm.c.stride;
  const float* a = gemm.a + first_row * a_row_stride;
  const float* b = gemm.b.data + first_column;
  float* c = gemm.c[first_row] + first_column;
  Floats sums[Rows * Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    sums[i] = all(0);
    if (Fetches && i % Vectors * lanes % line_floats == 0) {
      fetch_ahead(c + i / Vectors * c_stride, (i % Vectors + 1) * lanes - 1);
    }
  }
#pragma GCC unroll 2
  for (int64_t left = gemm.depth; left > 0; --left, a += a_depth_stride, b += b_stride) {
    if constexpr (Fetches) {
      fetch_ahead(ahead, ahead_offset);
      ahead_offset += ahead_stride;
    }
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i] = hn::MulAdd(all(a[i / Vectors * a_row_stride]), load(b + i % Vectors * lanes), sums[i]);
    }
  }
  if (const ConstRows addend = gemm.addend; addend.data != nullptr) {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i] = sums[i] + load(addend[first_row + i / Vectors] + first_column + i % Vectors * lanes);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    store(sums[i], c + i / Vectors * c_stride + i % Vectors * lanes);
  }
}

/// How many of the rows that are left to take at once. Eight are better taken as two fours.
constexpr int64_t next_block_rows(int64_t left) {
  if (left >= block_rows && left != 8) {
    return block_rows;
  }
  return left >= 4 ? 4 : std::min<int64_t>(left, 2);
}

/// Covers the columns from `column` on with strips of `Vectors`, and what is left with narrower ones.
template <bool Fetches = false, int Vectors = widest_block_vectors>
HWY_API void multiply_tiles(const TileGemm& gemm, int64_t column = 0) {
  for (; column + Vectors * lanes <= gemm.columns; column += Vectors * lanes) {
    for (int64_t row = 0; row < gemm.rows; row += next_block_rows(gemm.rows - row)) {
      switch (next_block_rows(gemm.rows - row)) {
        case block_rows: multiply_block<block_rows, Vectors, Fetches>(gemm, row, column); break;
        case 4: multiply_block<4, Vectors, Fetches>(gemm, row, column); break;
        case 2: multiply_block<2, Vectors, Fetches>(gemm, row, column); break;
        default: multiply_block<1, Vectors, Fetches>(gemm, row, column);
      }
    }
  }
  if constexpr (Vectors > 1) {
    multiply_tiles<Fetches, Vectors - 1>(gemm, column);
  }
}

}  // namespace plumbline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
