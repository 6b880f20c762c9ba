#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json/json.hpp"
#include "core/text.hpp"
#include "formats/sailor/sailor_json.hpp"

// Sailor's files are nested objects with numbers at the leaves. The depth of the leaves identifies the file.

namespace plumbline::inline formats {
namespace {

using Path = std::vector<std::string>;
using Cells = CsvRow::Cells;

constexpr size_t intra_depth = 2;
constexpr size_t sizes_depth = 3;
constexpr size_t times_depth = 5;
constexpr size_t inter_depth = 6;

bool is_leaf(const Json& value) { return !value.is_object() || value.contains("params_floats"); }

bool is_list_of(const Json& value, size_t count) { return value.is_array() && value.size() == count; }

std::optional<Cells> curve_cells(Cells ends, const Json& value) {
  if (!is_list_of(value, 2) || !is_list_of(value[0], 3)) {
    return std::nullopt;
  }
  ends.insert({{"c2", value[0][0].dump()},
               {"c1", value[0][1].dump()},
               {"c0", value[0][2].dump()},
               {"max_bytes_per_second", value[1].dump()}});
  return ends;
}

std::optional<Cells> cells_at(const Path& path, const Json& value) {
  if (path.size() == times_depth && is_list_of(value, 3)) {
    return Cells{{"model", path[0]},
                 {"gpu", path[1]},
                 {"micro_batch", path[2]},
                 {"tp", path[3]},
                 {"layer", path[4]},
                 {"forward_seconds", value[0].dump()},
                 {"backward_seconds", value[1].dump()},
                 {"update_seconds", value[2].dump()}};
  }
  if (path.size() == sizes_depth && value.is_object()) {
    return Cells{{"model", path[0]},
                 {"tp", path[1]},
                 {"layer", path[2]},
                 {"parameters", value["params_floats"].dump()},
                 {"output_elements", value.value("act_output_floats", Json()).dump()},
                 {"saved_elements", value.value("act_mem_floats", Json()).dump()}};
  }
  if (path.size() != intra_depth && path.size() != inter_depth) {
    return std::nullopt;
  }
  // Between nodes, each end is a zone, a GPU and a count.
  const bool is_intra = path.size() == intra_depth;
  const size_t from = is_intra ? 0 : 1;
  const size_t to = path.size() - 2;
  return curve_cells({{"scope", is_intra ? "intra" : "inter"},
                      {"from_gpu", path[from]},
                      {"from_count", path[from + 1]},
                      {"to_gpu", path[to]},
                      {"to_count", path[to + 1]}},
                     value);
}

void gather_leaves(const Json& value, Path& path, std::vector<std::pair<Path, const Json*>>& leaves) {
  if (is_leaf(value)) {
    leaves.emplace_back(path, &value);
    return;
  }
  for (const auto& item : value.items()) {
    path.push_back(item.key());
    gather_leaves(item.value(), path, leaves);
    path.pop_back();
  }
}

}  // namespace

std::vector<CsvRow> sailor_json_rows(std::string_view text, const std::string& file) {
  const Json document = parse_json(text, file);
  Path root;
  std::vector<std::pair<Path, const Json*>> leaves;
  gather_leaves(document, root, leaves);
  if (leaves.empty() || !cells_at(leaves.front().first, *leaves.front().second)) {
    return {};
  }
  const Path& first = leaves.front().first;
  std::vector<CsvRow> rows;
  for (const auto& [path, value] : leaves) {
    const std::string place = fmt::format("{} at {}", file, join(path, "/"));
    std::optional<Cells> cells = cells_at(path, *value);
    if (!cells || path.size() != first.size()) {
      throw InputError("{} is not of the same form as {}; fix it there", place, join(first, "/"));
    }
    if (path.size() != inter_depth || (path[0] == first[0] && path[3] == first[0])) {
      rows.emplace_back(place, std::move(*cells), '.');
    }
  }
  return rows;
}

}  // namespace plumbline::inline formats
