#pragma once

#include "backend/cuda/kernels/grid.hpp"

// Jobs that copy rows from place to place, and add up those that meet. None adds atomically, so that every
// run gives the same bits.

namespace plumbline::cuda {

/// Rows of a tensor, by four indices. All figures are in elements.
struct RowView {
  void* tensor;
  int64_t first;
  int64_t strides[4];
};

/// Each row of `to` is the sum of `terms` rows of `from`.
struct RegroupJob : PackJob {
  RowView from;
  RowView to;
  int64_t sizes[4];
  int64_t terms;

  template <typename Format>
  PLUMBLINE_ON_GPU void operator()(Format format, int64_t row, int64_t column) const {
    int64_t source = from.first + column;
    int64_t destination = to.first + column;
    for (int axis = 3; axis > 0; --axis) {
      const int64_t outer = sizes[axis] == 1 ? row : row / sizes[axis];
      source += (row - outer * sizes[axis]) * from.strides[axis];
      destination += (row - outer * sizes[axis]) * to.strides[axis];
      row = outer;
    }
    source += row * from.strides[0];
    auto sum = format.load(from.tensor, source);
    for (int64_t term = 1; term < terms; ++term) {
      sum = sum + format.load(from.tensor, source + term * from.strides[3]);
    }
    format.store(to.tensor, destination + row * to.strides[0], sum);
  }
};

/// Each row of y is a weighted sum of `terms` rows of the table. Ids outside the table count as zeros.
struct GatherJob : PackJob {
  const int32_t* ids;
  const void* table;
  const float* weights;
  void* y;
  int64_t columns;
  int64_t terms;
  int64_t first_id;
  int64_t entries;

  template <typename Format>
  PLUMBLINE_ON_GPU void operator()(Format format, int64_t row, int64_t column) const {
    typename Format::Values sum{};
    for (int64_t place = row * terms; place < (row + 1) * terms; ++place) {
      const int64_t entry = ids[place] - first_id;
      if (entry >= 0 && entry < entries) {
        sum = sum + (weights != nullptr ? weights[place] : 1) * format.load(table, entry * columns + column);
      }
    }
    format.store(y, row * columns + column, sum);
  }
};

struct ScatterJob : PackJob {
  const void* x;
  const int32_t* slots;
  void* y;
  int64_t columns;
  int64_t copies;

  template <typename Format>
  PLUMBLINE_ON_GPU void operator()(Format format, int64_t row, int64_t column) const {
    const auto values = format.load(x, row * columns + column);
    for (int64_t place = row * copies; place < (row + 1) * copies; ++place) {
      format.store(y, slots[place] * columns + column, values);
    }
  }
};

/// Adds row (first_position + row) % period of the table to each row of x.
struct AddRowsJob : PackJob {
  const void* table;
  void* x;
  int64_t columns;
  int64_t period;
  int64_t first_position;

  template <typename Format>
  PLUMBLINE_ON_GPU void operator()(Format format, int64_t row, int64_t column) const {
    const int64_t index = row * columns + column;
    format.store(
        x, index,
        format.load(x, index) + format.load(table, (first_position + row) % period * columns + column));
  }
};

/// The backward pass of AddRowsJob, into fp32. Each of the first `period` rows sums those a period apart.
struct FoldRowsJob : PackJob {
  const void* x;
  float* table;
  int64_t rows;
  int64_t columns;
  int64_t period;
  int64_t first_position;
  bool accumulate;

  template <typename Format>
  PLUMBLINE_ON_GPU void operator()(Format format, int64_t first_row, int64_t column) const {
    float* sums = table + (first_position + first_row) % period * columns + column;
    auto sum = accumulate ? load_pack<Format::width>(sums) : typename Format::Values{};
    for (int64_t row = first_row; row < rows; row += period) {
      sum = sum + format.load(x, row * columns + column);
    }
    store_pack(sums, sum);
  }
};

/// The rows that look up the same entry of an embedding, as chains in rising order.
struct IdChains {
  const int32_t* ids;
  int64_t rows;
  int64_t first_id;
  int64_t entries;
  /// For each entry, its first row, and how far its last is from the end. They start as all ones.
  uint64_t* ends;
  /// For each row, the next in its chain, or `rows`.
  int32_t* next;

  /// The result is negative for an entry of another rank.
  PLUMBLINE_ON_GPU int64_t entry_of(int64_t row) const {
    const int64_t entry = ids[row] - first_id;
    return entry < entries ? entry : -1;
  }
};

struct FindEndsJob : ElementJob {
  IdChains chains;

  PLUMBLINE_ON_GPU void operator()(Unpacked /*format*/, int64_t row, int64_t /*column*/) const {
    if (const int64_t entry = chains.entry_of(row); entry >= 0) {
      lower_atomically(chains.ends + 2 * entry, static_cast<uint64_t>(row));
      lower_atomically(chains.ends + 2 * entry + 1, static_cast<uint64_t>(chains.rows - row));
    }
  }
};

struct LinkRowsJob : JobKind<true, Packs::none> {
  IdChains chains;

  template <typename Team>
  PLUMBLINE_ON_GPU void operator()(const Team& team, Unpacked /*format*/, int64_t row) const {
    const int64_t entry = chains.entry_of(row);
    const auto none = static_cast<int>(chains.rows);
    const int last = entry < 0 ? 0 : none - static_cast<int>(chains.ends[2 * entry + 1]);
    const int stretch = 16 * team.lanes;
    int next = none;
    for (int first = static_cast<int>(row) + 1; first <= last && next == none; first += stretch) {
      next = Columns{first, last - first < stretch ? last + 1 : first + stretch, 1}.fold(
          team, none, [&](int other) { return chains.ids[other] == chains.ids[row] ? other : none; },
          [](int left, int right) { return left < right ? left : right; });
    }
    on_one_lane(team, [&] { chains.next[row] = next; });
  }
};

struct SumChainsJob : PackJob {
  IdChains chains;
  const void* d_y;
  float* d_table;
  int64_t columns;

  template <typename Format>
  PLUMBLINE_ON_GPU void operator()(Format format, int64_t first_row, int64_t column) const {
    const int64_t entry = chains.entry_of(first_row);
    if (entry < 0 || chains.ends[2 * entry] != static_cast<uint64_t>(first_row)) {
      return;
    }
    auto sum = load_pack<Format::width>(d_table + entry * columns + column);
    for (int64_t row = first_row; row < chains.rows; row = chains.next[row]) {
      sum = sum + format.load(d_y, row * columns + column);
    }
    store_pack(d_table + entry * columns + column, sum);
  }
};

/// Transposes matrices of bytes, a tile for each thread. Its rows and columns count tiles.
struct TransposeBytesJob : ElementJob {
  static constexpr int tile_rows = 16;
  static constexpr int tile_columns = 4;

  const uint8_t* from;
  uint8_t* to;
  int64_t rows;
  int64_t columns;

  PLUMBLINE_ON_GPU void operator()(Unpacked /*format*/, int64_t tile_row, int64_t tile_column) const {
    const int64_t row = tile_row * tile_rows;
    const int64_t column = tile_column * tile_columns;
    Pack<uint32_t, tile_rows / 4> turned[tile_columns] = {};
    for (int i = 0; i < tile_rows; ++i) {
      const uint32_t word =
          load_pack<1>(reinterpret_cast<const uint32_t*>(from + (row + i) * columns + column))[0];
      for (int j = 0; j < tile_columns; ++j) {
        turned[j][i / 4] |= (word >> (8 * j) & 0xFFU) << (8 * (i % 4));
      }
    }
    for (int j = 0; j < tile_columns; ++j) {
      store_pack(reinterpret_cast<uint32_t*>(to + (row / rows * columns + column + j) * rows + row % rows),
                 turned[j]);
    }
  }
};

}  // namespace plumbline::cuda
