
#include <fmt/core.h>

#include <algorithm>

#include "collectives/command/options.hpp"
#include "collectives/command/request.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "harness/launch/placement.hpp"

namespace plumbline::inline collectives {
namespace {

/// The same command line without -g and -t.
std::string command_for_one_device(const Arguments& arguments) {
  std::vector<Option> options = commsbench_command().options;
  std::erase_if(options, [](const Option& option) { return option.name == "g" || option.name == "t"; });
  for (const char* shared : {"device", "timeout", "threads", "notes", "output", "json"}) {
    options.push_back({shared});
  }
  std::string command = "commsbench";
  for (const Option& option : options) {
    const std::vector<std::string> values = arguments.texts(option.name);
    for (size_t index = 0; arguments.has(option.name) && index < std::max<size_t>(values.size(), 1);
         ++index) {
      command += " " + dashed(option.name) + (values.empty() ? "" : " " + shell_quoted(values[index]));
    }
  }
  return command;
}

void check_one_device_per_rank(const Arguments& arguments, const Machine& machine) {
  constexpr int64_t most = 4096;
  const int64_t devices =
      arguments.integer("g", 1, most).value_or(1) * arguments.integer("t", 1, most).value_or(1);
  if (devices > 1) {
    const GroupPlacement world = world_placement(machine.ranks);
    throw InputError(
        "each rank uses one device, but -g and -t ask for {}; the same run is `mpirun -n {} {}`, or with "
        "Slurm `srun -N {} --ntasks-per-node {}` in place of mpirun",
        devices, world.ranks * devices, command_for_one_device(arguments), world.nodes,
        world.ranks * devices / world.nodes);
  }
}

}  // namespace

void warn_of_unused_options(const Arguments& arguments, CommsRequest& request) {
  using Kind = CollectiveKind;
  using Mode = CommsMode;
  const Mode mode = request.mode;
  const bool sweeps_kinds = mode == Mode::collectives || mode == Mode::pair || mode == Mode::overlap;
  const auto runs = [&](const auto& is_wanted) {
    return sweeps_kinds && (std::ranges::any_of(request.kinds, is_wanted) ||
                            (mode == Mode::pair && is_wanted(request.second_kind)));
  };
  const auto runs_kind = [&](Kind wanted) { return runs([&](Kind kind) { return kind == wanted; }); };
  const bool only_waits = sweeps_kinds && !runs([](Kind kind) { return kind != Kind::barrier; });
  const bool has_sizes = mode != Mode::compute && mode != Mode::dlrm && !only_waits;
  // PARAM uses --i and --o for all_to_allv's split sizes.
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
  std::vector<std::string> unused;
  for (const auto& [is_used, names] : uses) {
    for (const std::string& name : names) {
      if (!is_used && arguments.has(name)) {
        unused.push_back(dashed(name));
      }
    }
  }
  if (!unused.empty()) {
    request.warnings.push_back(fmt::format("this run does not use {}", join(unused, ", ")));
  }
}

std::vector<std::string> check_launch_options(const Arguments& arguments, const Machine& machine) {
  const auto backend = arguments.choice("backend", {"mpi", "nccl", "gloo"});
  check_one_device_per_rank(arguments, machine);
  std::vector<std::string> warnings;
  if (backend == "gloo") {
    warnings.emplace_back("there is no Gloo back end; these are MPI's times");
  }
  if (arguments.has("master-ip")) {
    warnings.emplace_back("PyTorch's start-up settings have no effect; the launcher starts the ranks");
  }
  return warnings;
}

}  // namespace plumbline::inline collectives
