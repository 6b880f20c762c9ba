#include "collectives/command/launch_options.hpp"

#include "collectives/command/options.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "harness/launch/placement.hpp"

namespace plumbline {
namespace {

/// The command line again, without -g and -t.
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
        "a rank drives one device, and -g and -t ask for {}; the same run is `mpirun -n {} {}`, or with "
        "Slurm "
        "`srun -N {} --ntasks-per-node {}` in place of mpirun",
        devices, world.ranks * devices, command_for_one_device(arguments), world.nodes,
        world.ranks * devices / world.nodes);
  }
}

}  // namespace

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

}  // namespace plumbline
