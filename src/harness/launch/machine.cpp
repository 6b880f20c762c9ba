#include "harness/launch/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "backend/cpu/cpu_device.hpp"
#include "backend/gpu/gpu_module.hpp"
#include "backend/gpu/gpu_presence.hpp"
#include "backend/mpi/mpi_world.hpp"
#include "core/json/json.hpp"
#include "core/units.hpp"
#include "harness/launch/agreement.hpp"
#include "harness/launch/host.hpp"
#include "harness/launch/placement.hpp"

namespace plumbline {
namespace {

std::vector<Json> all_gather(HostGroup& group, const Json& own) {
  std::vector<Json> all;
  for (const std::string& text : group.all_gather(json_text(own))) {
    all.push_back(Json::parse(text));
  }
  return all;
}

std::unique_ptr<HostGroup> ranks_on_host(HostGroup& world, const HostResources& host) {
  const std::vector<std::string> names = world.all_gather(host.name);
  return world.split(static_cast<int>(std::find(names.begin(), names.end(), host.name) - names.begin()));
}

/// A rank without a GPU must fail beside ranks that have one, and not measure its CPU.
bool takes_gpus(HostGroup& world, DeviceChoice choice) {
  const bool wants = choice == DeviceChoice::automatic ? has_gpu(std::getenv("CUDA_VISIBLE_DEVICES"))
                                                       : choice == DeviceChoice::gpu;
  double any = wants ? 1 : 0;
  world.maximize({&any, 1});
  return any > 0;
}

std::unique_ptr<Device> open_gpu(const DeviceOptions& options, int local_rank, int world_size) {
  // Before the watchdog ends the job, so that NCCL's kernels can be stopped in good order.
  const double deadline_seconds = 0.9 * options.timeout_seconds;
  if (!options.uses_nccl && world_size > 1 && !mpi_is_cuda_aware()) {
    throw RunError("{} was built without CUDA, and cannot move a GPU's memory; use --backend nccl",
                   mpi_library_version());
  }
  try {
    return open_gpu_device({options.gpu_index, local_rank, options.uses_nccl, deadline_seconds});
  } catch (const RunError& error) {
    throw RunError("no GPU can be used: {}. --device cpu measures the host", error.what());
  }
}

/// Throws if NCCL would refuse the ranks that do. Two of its variables let it take them, for tests.
bool ranks_share_gpus(HostGroup& world, const std::vector<RankRecord>& ranks) {
  const char* permission = std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");
  const char* host_id = std::getenv("NCCL_HOSTID");
  const bool is_permitted = permission != nullptr && std::string_view(permission) == "1";
  const std::vector<std::string> aliases =
      world.all_gather(is_permitted ? std::to_string(world.rank()) : (host_id != nullptr ? host_id : ""));
  std::map<std::pair<std::string, std::string>, std::map<std::string, size_t>> users;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const auto [first, is_new] =
        users[{ranks[rank].host, ranks[rank].device_uuid}].emplace(aliases[rank], rank);
    if (!is_new) {
      throw AgreedError(ExitStatus::bad_input,
                        fmt::format("ranks {} and {} on {} have the same GPU, {}; launch one rank for each "
                                    "GPU, and check CUDA_VISIBLE_DEVICES",
                                    first->second, rank, ranks[rank].host, ranks[rank].device_uuid));
    }
  }
  return users.size() < ranks.size();
}

}  // namespace

Machine open_machine(HostGroup& world, const DeviceOptions& options) {
  HostResources host;
  agree(world, [&] { host = read_host_resources(); });
  const std::unique_ptr<HostGroup> neighbours = ranks_on_host(world, host);
  std::vector<std::vector<int>> bindings;
  for (const Json& cpus : all_gather(*neighbours, host.cpus)) {
    bindings.push_back(cpus.get<std::vector<int>>());
  }
  const int64_t local_ranks = std::ssize(bindings);
  const double cpus =
      std::min(cpu_share(host.cpus, bindings), host.cpu_quota / static_cast<double>(local_ranks));
  const CpuShare share{.threads = options.threads.value_or(std::max<int64_t>(static_cast<int64_t>(cpus), 1)),
                       .memory_bytes = host.memory_bytes / local_ranks,
                       .free_memory_bytes = host.free_memory_bytes / local_ranks};
  const bool on_gpus = takes_gpus(world, options.choice);
  Machine machine;
  agree(world, [&] {
    machine.device = on_gpus ? open_gpu(options, neighbours->rank(), world.size()) : open_cpu_device(share);
  });

  const DeviceInfo& info = machine.device->info();
  const char* topology = std::getenv("SLURM_TOPOLOGY_ADDR");
  const Json own{{"host", host.name},
                 {"process", getpid()},
                 {"kind", info.kind},
                 {"device", info.name},
                 {"uuid", info.uuid},
                 {"memory", info.memory_bytes},
                 {"threads", info.threads},
                 {"cache", info.cache_bytes},
                 {"cpus", format_cpus(host.cpus)},
                 {"topology", topology != nullptr ? topology : ""},
                 {"capacity", machine.device->memory().capacity_bytes()},
                 {"oversubscribed", static_cast<double>(info.threads) > cpus},
                 {"launch", info.launch_seconds}};
  int64_t capacity_bytes = own["capacity"];
  int64_t cache_bytes = 0;
  for (const Json& rank : all_gather(world, own)) {
    machine.ranks.push_back({.host = rank["host"],
                             .device_kind = rank["kind"],
                             .device = rank["device"],
                             .device_uuid = rank["uuid"],
                             .memory_bytes = rank["memory"],
                             .threads = rank["threads"],
                             .cpus = rank["cpus"],
                             .topology = rank["topology"]});
    machine.process_ids.push_back(rank["process"]);
    machine.launch_seconds.push_back(rank["launch"]);
    machine.oversubscribed = machine.oversubscribed || rank["oversubscribed"].get<bool>();
    capacity_bytes = std::min(capacity_bytes, rank["capacity"].get<int64_t>());
    cache_bytes = std::max(cache_bytes, rank["cache"].get<int64_t>());
  }
  machine.oversubscribed = on_gpus ? ranks_share_gpus(world, machine.ranks) : machine.oversubscribed;
  const RankRecord& first = machine.ranks.front();
  machine.planned_device = {
      .kind = first.device_kind, .name = first.device, .cache_bytes = cache_bytes, .threads = first.threads};
  // The rest is for the libraries' own scratch memory.
  machine.usable_memory_bytes = capacity_bytes / 10 * 9;
  // NCCL's buffers and the workspaces do not grow with a GPU, and a plan that fits an idle one must run.
  machine.trainable_memory_bytes =
      std::max(machine.usable_memory_bytes, on_gpus ? capacity_bytes - 3 * gibibyte : 0);
  return machine;
}

}  // namespace plumbline
