#include "formats/misspelt_columns.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/error.hpp"

namespace plumbline::inline formats {
namespace {

/// The names that training frameworks use for our columns, with or without "_size" at the end.
constexpr auto other_column_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"tp", "tensor_parallel"},
    {"tp", "tensor_model_parallel"},
    {"pp", "pipeline_parallel"},
    {"pp", "pipeline_model_parallel"},
    {"vpp", "virtual_pipeline_model_parallel"},
    {"cp", "context_parallel"},
    {"ep", "expert_parallel"},
    {"ep", "expert_model_parallel"},
    {"etp", "expert_tensor_parallel"},
    {"micro_batch", "mbs"},
    {"zero_stage", "zero"},
});

/// Whether one letter is added, dropped or changed, or two neighbours are swapped. Short names, and names
/// such as tp_overlap and ep_overlap that differ in their first letter, are often different words.
bool is_typing_slip(std::string_view typed, std::string_view meant) {
  constexpr size_t shortest = 5;
  const auto same = static_cast<size_t>(std::ranges::mismatch(typed, meant).in1 - typed.begin());
  if (meant.size() < shortest || same == 0) {
    return false;
  }
  const auto after = [&](std::string_view name, size_t count) {
    return name.substr(std::min(same + count, name.size()));
  };
  return after(typed, 1) == after(meant, 1) || after(typed, 1) == after(meant, 0) ||
         after(typed, 0) == after(meant, 1) ||
         (after(typed, 2) == after(meant, 2) &&
          std::ranges::is_permutation(typed.substr(same, 2), meant.substr(same, 2)));
}

bool seems_to_mean(std::string_view typed, std::string_view column) {
  constexpr std::string_view suffix = "_size";
  // A model's size is its count of parameters.
  if (typed.ends_with(suffix) && column != "model") {
    typed.remove_suffix(suffix.size());
  }
  return typed == column || is_typing_slip(typed, column) ||
         std::ranges::count(other_column_names, std::pair(column, typed)) > 0;
}

}  // namespace

void refuse_misspelt_columns(const std::vector<std::string>& unused, const std::vector<std::string>& lacking,
                             const std::string& file) {
  for (const std::string& typed : unused) {
    for (const std::string& column : lacking) {
      if (seems_to_mean(typed, column)) {
        throw InputError(
            "{} has a column {} and no {}; rename it to {}, or remove it if it means something else", file,
            typed, column, column);
      }
    }
  }
}

}  // namespace plumbline::inline formats
