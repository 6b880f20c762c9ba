#include "clusterbench/accept/node_inventory.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "backend/gpu/gpu_presence.hpp"
#include "backend/mpi/mpi_world.hpp"
#include "core/cli/program.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "profile/store.hpp"

namespace plumbline::inline clusterbench {
namespace {

using Rule = Fact::Rule;

Fact alike(const char* name, const std::string& uuid, GpuHealth::Figure figure) {
  return {name, Rule::alike, uuid, figure ? fmt::format("{:g}", *figure) : ""};
}

Fact bounded(const char* name, Rule rule, const std::string& uuid, GpuHealth::Figure figure,
             GpuHealth::Figure limit = 0, const char* limit_source = "a fixed limit") {
  return {name, rule, uuid, "", figure && limit ? *figure : not_measured, limit.value_or(0), limit_source};
}

std::vector<Fact> condition_of(const std::string& uuid, const GpuHealth& health) {
  return {alike("active_nvlinks", uuid, health.active_nvlinks),
          bounded("uncorrected_ecc_errors", Rule::at_most, uuid, health.uncorrected_ecc_errors),
          bounded("row_remapping_trouble", Rule::at_most, uuid, health.row_remapping_trouble)};
}

}  // namespace

NodeInventory::NodeInventory(DeviceInfo device, bool reports_for_host)
    : device_(std::move(device)), reports_for_host_(reports_for_host) {
  if (device_.kind != "gpu") {
    return;
  }
  first_health_ = read_gpu_health(device_.uuid);
  std::error_code no_folder;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(no_folder);
  if (std::getenv("NCCL_DEBUG_FILE") == nullptr && !no_folder) {
    nccl_log_ = folder / ("clusterbench-nccl-" + new_run_id());
    setenv("NCCL_DEBUG_FILE", nccl_log_.c_str(), 1);
    setenv("NCCL_DEBUG", "INFO", 1);
    setenv("NCCL_DEBUG_SUBSYS", "INIT,NET", 1);
  }
}

NodeInventory::~NodeInventory() {
  std::error_code ignored;
  std::filesystem::remove(nccl_log_, ignored);
}

std::vector<Fact> NodeInventory::facts_at_start() const {
  constexpr double most_skew_seconds = 10;
  const std::string& uuid = device_.uuid;
  const bool is_gpu = device_.kind == "gpu";
  std::vector<Fact> facts;
  if (is_gpu) {
    facts = condition_of(uuid, first_health_);
    facts.insert(facts.begin(), {{"device", Rule::alike, uuid, device_.name},
                                 {"device_memory", Rule::alike, uuid, format_bytes(device_.memory_bytes)},
                                 alike("top_clock_hertz", uuid, first_health_.top_clock_hertz),
                                 alike("top_memory_clock_hertz", uuid, first_health_.top_memory_clock_hertz),
                                 alike("power_limit_watts", uuid, first_health_.power_limit_watts),
                                 alike("ecc_enabled", uuid, first_health_.ecc_enabled)});
  }
  if (!reports_for_host_) {
    return facts;
  }
  if (!is_gpu) {
    facts.push_back({.name = "device", .text = device_.name});
  }
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  facts.insert(facts.end(),
               {{.name = "installed_gpus", .text = std::to_string(installed_gpus())},
                rdma_ports_fact(first_ports_),
                bounded("time_of_day_seconds", Rule::near_median, "", now.count(), most_skew_seconds),
                {.name = "plumbline", .text = std::string(plumbline_version())},
                {.name = "mpi", .text = mpi_library_version()}});
  for (const auto& [library, version] : device_.versions) {
    facts.push_back({.name = library, .text = version});
  }
  return facts;
}

std::vector<Fact> NodeInventory::facts_after_load(bool has_used_network) const {
  std::vector<Fact> facts =
      reports_for_host_ ? port_error_facts(first_ports_, read_ports()) : std::vector<Fact>();
  if (device_.kind != "gpu") {
    return facts;
  }
  const std::string& uuid = device_.uuid;
  const GpuHealth health = read_gpu_health(uuid);
  std::ranges::copy(condition_of(uuid, health), std::back_inserter(facts));
  facts.push_back(bounded("pcie_lanes", Rule::at_least, uuid, health.pcie_lanes, health.top_pcie_lanes,
                          "the GPU's own maximum"));
  facts.push_back(bounded("nvlink_recoveries", Rule::at_most, uuid, health.nvlink_recoveries,
                          first_health_.nvlink_recoveries, "the count at the start"));
  if (has_used_network) {
    const NcclRoutes routes = nccl_routes();
    const bool is_known = !routes.transports.empty();
    facts.push_back({"nccl_transport", Rule::alike, uuid,
                     join({routes.transports.begin(), routes.transports.end()}, " ")});
    facts.push_back({"gpudirect", Rule::alike_on_rail, uuid,
                     !is_known               ? ""
                     : routes.uses_gpudirect ? "on"
                                             : "off"});
    if (is_known && std::ranges::any_of(first_ports_, &Port::is_rdma)) {
      const bool uses_sockets = routes.transports.contains("Socket");
      facts.push_back({"nccl_uses_rdma", Rule::at_least, uuid,
                       uses_sockets ? "NCCL uses sockets though an RDMA port is up" : "",
                       uses_sockets ? 0.0 : 1.0, 1});
    }
  }
  return facts;
}

NcclRoutes NodeInventory::nccl_routes() const {
  std::ostringstream log;
  log << std::ifstream(nccl_log_).rdbuf();
  return read_nccl_routes(log.str());
}

std::string NodeInventory::nic() const {
  std::set<std::string> names = nccl_routes().nics;
  for (const Port& port : names.empty() ? busy_ports(traffic()) : std::vector<Port>()) {
    names.insert(port.name);
  }
  // If several ports were busy, all ranks of the host may have shared them, so none is named.
  return names.size() == 1 ? *names.begin() : "";
}

}  // namespace plumbline::inline clusterbench
