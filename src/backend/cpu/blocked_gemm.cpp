// A GEMM in the manner of Goto and van de Geijn. A block of b is packed into panels that stay in the
// second-level cache, and the rows of a pass over it six at a time. Unlike theirs, it reads a in place, and
// prefetches the next block of b while it multiplies, which is what counts when a has few rows.

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "backend/cpu/gemm.hpp"
#include "core/counts.hpp"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/blocked_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plumbline::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t panel_columns = widest_block_vectors * lanes;
/// A transposed a is packed a band of rows at a time, in strips that each hold one tile's rows.
constexpr int64_t band_rows = int64_t{8} * block_rows;
constexpr int64_t strip_floats = 8;
constexpr int64_t few_rows = 96;

constexpr int64_t deepest_usual_block = 1024;
/// This depth is used with a single panel and an `a` that is read in place.
constexpr int64_t deepest_block = 2048;
/// This is 256 KiB, half of the smallest L2 cache of today's servers.
constexpr int64_t usual_block_floats = int64_t{1} << 16;
/// The rows beyond a band's last six can make two strips.
constexpr int64_t largest_band_floats = (band_rows / block_rows + 1) * strip_floats * deepest_usual_block;
static_assert(std::max(usual_block_floats + largest_band_floats, deepest_block* panel_columns) <=
              workspace_floats);

/// Divides `total` into the fewest equal parts of at most `most`, and rounds their size up to `multiple`.
int64_t even_size(int64_t total, int64_t most, int64_t multiple) {
  return round_up(ceil_div(total, ceil_div(total, most)), multiple);
}

/// How the work is divided: each matrix of c into pieces for the threads, and b into blocks for the cache.
struct Blocking {
  int64_t piece_rows = 0;
  int64_t piece_columns = 0;
  int64_t block_depth = 0;
  int64_t block_columns = 0;
};

Blocking blocking_for(const Gemm& gemm, int64_t threads) {
  Blocking blocking;
  const int64_t pieces = gemm.batch >= 8 * threads ? 1 : threads / std::gcd(threads, gemm.batch);
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t down = 1; down <= pieces; ++down) {
    const int64_t rows = ceil_div(gemm.m, down);
    const int64_t columns = round_up(ceil_div(gemm.n, pieces / down), panel_columns);
    // Packing b takes about as long as multiplying it by 16 rows.
    if (const int64_t cost = (rows + 16) * columns; cost < least_cost) {
      least_cost = cost;
      blocking = {rows, columns};
    }
  }

  // The depth decides how sums are rounded, so it must not depend on the pieces.
  // A transposed a is packed again for each block, so wider ones suit it.
  int64_t columns = std::min<int64_t>(gemm.transpose_a ? 512 : 256, round_up(gemm.n, panel_columns));
  int64_t depth = std::min(usual_block_floats / columns / line_floats * line_floats, deepest_usual_block);
  // With few rows the time goes to reading b, so its blocks are long in the direction in which it lies.
  if (gemm.m <= few_rows && gemm.transpose_b && !gemm.transpose_a) {
    columns = panel_columns;
    depth = deepest_block;
  } else if (gemm.m <= few_rows && !gemm.transpose_b && gemm.n > 256) {
    columns = 512;
    depth = 32;
  }
  blocking.block_depth = even_size(gemm.k, depth, line_floats);
  blocking.block_columns = even_size(blocking.piece_columns, columns, panel_columns);
  return blocking;
}

/// Copies b[depth, columns] into panels of [depth, panel_columns], padded with zeros to whole vectors.
void pack_panels(ConstRows b, int64_t depth, int64_t columns, float* panels) {
  // Several rows at once keep both the reads and the writes in runs.
  constexpr int64_t together = 8;
  const int64_t whole = columns / panel_columns * panel_columns;
  for (int64_t first = 0; first < depth; first += together) {
    const int64_t end = std::min(first + together, depth);
    for (int64_t column = 0; column < whole; column += panel_columns) {
      for (int64_t step = first; step < end; ++step) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < panel_columns; i += lanes) {
          store(load(b[step] + column + i), panels + column * depth + step * panel_columns + i);
        }
      }
    }
  }
  for (int64_t step = 0; whole < columns && step < depth; ++step) {
    float* row = panels + whole * depth + step * panel_columns;
    for_each_vector(columns - whole,
                    [&](auto at) HWY_ATTR { store(at.get(b[step] + whole), row + at.offset); });
  }
}

/// Packs the same panels from b[columns, depth].
void pack_transposed_panels(ConstRows b, int64_t depth, int64_t columns, float* panels) {
  for (int64_t column = 0; column < columns; column += lanes) {
    const int64_t within = column % panel_columns;
    const Rows panel{panels + (column - within) * depth + within, panel_columns};
    const int64_t present = std::min(lanes, columns - column);
    int64_t step = 0;
    for (; present == lanes && step + lanes <= depth; step += lanes) {
      transpose_square(b.from(column, step), panel.from(step, 0));
    }
    for (; step < depth; ++step) {
      store(all(0), panel[step]);
      for (int64_t i = 0; i < present; ++i) {
        panel[step][i] = b[column + i][step];
      }
    }
  }
}

/// Copies a[depth, rows] into strips of [depth, strip_floats]. `readable` is how far its rows go on.
void pack_strips(ConstRows a, int64_t depth, int64_t rows, int64_t readable, float* strips) {
  constexpr int64_t together = 8;
  for (int64_t first = 0; first < depth; first += together) {
    const int64_t end = std::min(first + together, depth);
    float* strip = strips;
    for (int64_t row = 0; row < rows; row += next_block_rows(rows - row), strip += depth * strip_floats) {
      for (int64_t step = first; step < end; ++step) {
        if (row + strip_floats <= readable) {
          std::memcpy(strip + step * strip_floats, a[step] + row, strip_floats * sizeof(float));
        } else {
          std::copy_n(a[step] + row, readable - row, strip + step * strip_floats);
        }
      }
    }
  }
}

/// Multiplies through a temporary, for a tile that ends inside a vector or must add both a bias and c.
HWY_NOINLINE void multiply_aside(TileGemm tile, ConstRows bias) {
  const int64_t columns = tile.columns;
  const Rows c = tile.c;
  float memory[block_rows * panel_columns] = {};
  tile.c = {memory, panel_columns};
  for (const ConstRows addend : {tile.addend, bias}) {
    if (addend.data != nullptr) {
      copy_rows(addend, tile.rows, columns, tile.c, 1, true);
    }
  }
  tile.addend = tile.c;
  tile.columns = round_up(columns, lanes);
  multiply_tiles<true>(tile);
  copy_rows(tile.c, tile.rows, columns, c);
}

/// A block of b, and the rows of a and c that it meets.
struct Block {
  int64_t matrix = 0;
  int64_t first_row = 0;
  int64_t end_row = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  int64_t first_step = 0;
  int64_t depth = 0;
};

/// Hands out a block of a matrix, in memory order, for tiles to prefetch.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(ConstRows block, int64_t rows, int64_t width) : block_(block), rows_(rows), width_(width) {}

  bool is_done() const { return row_ >= rows_; }

  /// Gives a tile of `depth` steps one row to prefetch, or several if they are contiguous. Short rows would
  /// take too many tiles, so for those it gives one cache line of each row.
  ConstRows next(int64_t depth) {
    if (width_ <= band_rows && width_ != block_.stride) {
      const float* first = block_[row_] + std::min(column_, width_ - 1);
      column_ += line_floats;
      if (column_ >= width_ + line_floats) {
        column_ = 0;
        row_ += depth;
      }
      return {first, block_.stride};
    }
    const int64_t adjoining = width_ == block_.stride ? depth * line_floats / width_ : 1;
    const int64_t rows = std::clamp<int64_t>(adjoining, 1, rows_ - row_);
    const float* first = block_[row_];
    row_ += rows;
    return {first, std::min(ceil_div(rows * width_, depth), line_floats)};
  }

 private:
  ConstRows block_{};
  int64_t rows_ = 0;
  int64_t width_ = 0;
  int64_t row_ = 0;
  int64_t column_ = 0;
};

/// One thread's work on one run of the kernel.
class BlockedGemm {
 public:
  BlockedGemm(const Gemm& gemm, const GemmOperands& operands, const Blocking& blocking, float* workspace)
      : gemm_(gemm),
        operands_(operands),
        blocking_(blocking),
        panels_(workspace),
        strips_(workspace + blocking.block_depth * blocking.block_columns) {}

  /// Each block is multiplied once the one after it is known.
  void run(Part pieces) {
    const int64_t down = ceil_div(gemm_.m, blocking_.piece_rows);
    const int64_t across = ceil_div(gemm_.n, blocking_.piece_columns);
    Block waiting;
    for (int64_t piece = pieces.first; piece < pieces.end; ++piece) {
      const int64_t first_row = piece / across % down * blocking_.piece_rows;
      const int64_t first_column = piece % across * blocking_.piece_columns;
      const int64_t end_column = std::min(first_column + blocking_.piece_columns, gemm_.n);
      const int64_t wide = ceil_div(end_column - first_column, blocking_.block_columns);
      const int64_t deep = ceil_div(gemm_.k, blocking_.block_depth);
      for (int64_t i = 0; i < wide * deep; ++i) {
        const int64_t column =
            first_column + (gemm_.transpose_b ? i / deep : i % wide) * blocking_.block_columns;
        const int64_t step = (gemm_.transpose_b ? i % deep : i / wide) * blocking_.block_depth;
        const Block block{.matrix = piece / across / down,
                          .first_row = first_row,
                          .end_row = std::min(first_row + blocking_.piece_rows, gemm_.m),
                          .first_column = column,
                          .columns = std::min(blocking_.block_columns, end_column - column),
                          .first_step = step,
                          .depth = std::min(blocking_.block_depth, gemm_.k - step)};
        multiply(waiting, block);
        waiting = block;
      }
    }
    multiply(waiting, {});
  }

 private:
  ConstRows b_of(const Block& block) const {
    const float* b = operands_.b + block.matrix * gemm_.k * gemm_.n;
    return gemm_.transpose_b ? ConstRows{b, gemm_.k}.from(block.first_column, block.first_step)
                             : ConstRows{b, gemm_.n}.from(block.first_step, block.first_column);
  }

  /// Returns `a` in its stored orientation.
  ConstRows a_of(const Block& block, int64_t row) const {
    const float* a = operands_.a + block.matrix * gemm_.m * gemm_.k;
    return gemm_.transpose_a ? ConstRows{a, gemm_.m}.from(block.first_step, row)
                             : ConstRows{a, gemm_.k}.from(row, block.first_step);
  }

  /// A narrow b is already laid out almost like its panels.
  bool packs_b() const { return gemm_.transpose_b || gemm_.n > 64 || gemm_.n % lanes != 0; }

  /// Prefetches the rows of `a` that are read together from `row` on: a band if packed, and otherwise a tile.
  Prefetcher a_from(int64_t row, const Block& block) const {
    const int64_t left = block.end_row - row;
    return gemm_.transpose_a ? Prefetcher(a_of(block, row), block.depth, std::min(left, band_rows))
                             : Prefetcher(a_of(block, row), next_block_rows(left), block.depth);
  }

  void multiply(const Block& block, const Block& next) {
    if (packs_b()) {
      const auto pack = gemm_.transpose_b ? pack_transposed_panels : pack_panels;
      pack(b_of(block), block.depth, block.columns, panels_);
    }
    next_b_ = gemm_.transpose_b ? Prefetcher(b_of(next), next.columns, next.depth)
                                : Prefetcher(b_of(next), next.depth, next.columns);
    const auto a_after = [&](int64_t row) {
      return row < block.end_row ? a_from(row, block) : a_from(next.first_row, next);
    };
    for (int64_t band = block.first_row; band < block.end_row; band += band_rows) {
      const int64_t end = std::min(band + band_rows, block.end_row);
      if (gemm_.transpose_a) {
        pack_strips(a_of(block, band), block.depth, end - band, gemm_.m - band, strips_);
        next_a_ = a_after(end);
      }
      for (int64_t row = band, strip = 0; row < end; row += next_block_rows(end - row), ++strip) {
        TileGemm tile{strips_ + strip * block.depth * strip_floats, 1, strip_floats};
        if (!gemm_.transpose_a) {
          tile = {a_of(block, row).data, gemm_.k, 1};
          next_a_ = a_after(row + next_block_rows(end - row));
        }
        tile.rows = next_block_rows(end - row);
        tile.depth = block.depth;
        multiply_across(block, row, tile);
      }
    }
  }

  /// Takes the tile, whose a is set, through the block's panels.
  void multiply_across(const Block& block, int64_t row, TileGemm& tile) {
    const Rows c = Rows{operands_.c, gemm_.n}.from(block.matrix * gemm_.m + row, block.first_column);
    const bool adds_c = gemm_.accumulate || block.first_step > 0;
    const bool adds_bias = gemm_.bias && block.first_step == 0;
    for (int64_t column = 0; column < block.columns; column += panel_columns) {
      tile.b =
          packs_b() ? ConstRows{panels_ + column * block.depth, panel_columns} : b_of(block).from(0, column);
      tile.c = c.from(0, column);
      tile.columns = std::min(panel_columns, block.columns - column);
      tile.ahead = needed_next(block.end_row - row, tile);
      tile.addend = adds_c ? ConstRows(tile.c) : ConstRows{};
      const ConstRows bias{adds_bias ? operands_.bias + block.first_column + column : nullptr, 0};
      if (tile.columns % lanes != 0 || (adds_c && adds_bias)) {
        multiply_aside(tile, bias);
      } else {
        tile.addend = adds_bias ? bias : tile.addend;
        multiply_tiles<true>(tile);
      }
    }
  }

  /// The last rows prefetch the next block of b, and the others the rows of a that follow theirs.
  ConstRows needed_next(int64_t rows_left, const TileGemm& tile) {
    if (rows_left <= band_rows && !next_b_.is_done()) {
      return next_b_.next(tile.depth);
    }
    return next_a_.is_done() ? ConstRows{tile.a, 0} : next_a_.next(tile.depth);
  }

  const Gemm& gemm_;
  const GemmOperands& operands_;
  const Blocking& blocking_;
  float* panels_;
  float* strips_;
  Prefetcher next_a_;
  Prefetcher next_b_;
};

void run_blocked(const Gemm& gemm, const GemmOperands& operands, Team team) {
  // A multiply-add takes about a sixteenth of the time that other kernels spend on an element.
  const int64_t column_cost = ceil_div(gemm.m * gemm.k, 16);
  const Blocking blocking = blocking_for(gemm, team.parts(gemm.batch * gemm.n, column_cost));
  const int64_t pieces = ceil_div(gemm.m, blocking.piece_rows) * ceil_div(gemm.n, blocking.piece_columns);
  team.share(gemm.batch * pieces, ceil_div(gemm.n * column_cost, pieces),
             [&](Part part) { BlockedGemm(gemm, operands, blocking, thread_workspace()).run(part); });
}

}  // namespace
}  // namespace plumbline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumbline::cpu {

HWY_EXPORT(run_blocked);

void run_blocked_gemm(const Gemm& gemm, const GemmOperands& operands, Team team) {
  HWY_DYNAMIC_DISPATCH(run_blocked)(gemm, operands, team);
}

}  // namespace plumbline::cpu
#endif
