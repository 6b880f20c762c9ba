#include "collectives/command/idle_options.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "collectives/command/sizes.hpp"
#include "core/text.hpp"

namespace plumbline {

void warn_of_idle_options(const Arguments& arguments, CommsRequest& request) {
  using Kind = CollectiveKind;
  using Mode = CommsMode;
  const Mode mode = request.mode;
  const bool sweeps_kinds = mode == Mode::collectives || mode == Mode::pair || mode == Mode::overlap;
  const auto runs = [&](const auto& is_wanted) {
    return sweeps_kinds && (std::any_of(request.kinds.begin(), request.kinds.end(), is_wanted) ||
                            (mode == Mode::pair && is_wanted(request.second_kind)));
  };
  const auto runs_kind = [&](Kind wanted) { return runs([&](Kind kind) { return kind == wanted; }); };
  const bool only_waits = sweeps_kinds && !runs([](Kind kind) { return kind != Kind::barrier; });
  const bool has_sizes = mode != Mode::compute && mode != Mode::dlrm && !only_waits;
  // In PARAM's spelling, --i and --o give all_to_allv's parts.
  const bool lists_parts = has_element_splits(arguments);
  const bool computes = mode == Mode::compute || mode == Mode::overlap;
  const bool multiplies = computes && std::holds_alternative<Gemm>(request.computation.kernel);
  const bool looks_up = computes && !multiplies;
  const std::vector<std::pair<bool, std::vector<std::string>>> uses{
      {sweeps_kinds, {"collective"}},
      {has_sizes, {"b", "e", "f"}},
      {lists_parts ? runs_kind(Kind::all_to_allv) : has_sizes, {"i"}},
      {mode != Mode::compute && !only_waits, {"data-type"}},
      {runs(reduces) || lists_parts, {"op"}},
      {runs(has_root), {"root"}},
      {sweeps_kinds, {"out-of-place"}},
      {runs(has_in_place_form), {"in-place"}},
      {runs_kind(Kind::all_to_allv), {"splits"}},
      {mode == Mode::pt2pt || (runs_kind(Kind::incast) && mode == Mode::collectives), {"src-ranks"}},
      {mode == Mode::pt2pt || (runs_kind(Kind::multicast) && mode == Mode::collectives), {"dst-ranks"}},
      {mode == Mode::pt2pt || mode == Mode::matrix, {"window"}},
      {computes, {"kernel", "num-compute"}},
      {multiplies, {"mm-dim"}},
      {looks_up, {"num-embs"}},
      {looks_up || mode == Mode::dlrm, {"emb-dim", "avg-len", "batch-size"}},
      {mode == Mode::dlrm, {"num-tables", "arch-mlp-bot", "arch-mlp-top"}}};
  std::vector<std::string> idle;
  for (const auto& [is_used, names] : uses) {
    for (const std::string& name : names) {
      if (!is_used && arguments.has(name)) {
        idle.push_back(dashed(name));
      }
    }
  }
  if (!idle.empty()) {
    request.warnings.push_back(fmt::format("this run does not use {}", join(idle, ", ")));
  }
}

}  // namespace plumbline
