#include "model/timing/pricer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "model/timing/collective_times.hpp"
#include "model/timing/kernel_times.hpp"
#include "profile/keys.hpp"

namespace plumbline {
namespace {

int64_t busy_ranks_per_node(const Measurement& row, const Run& run) {
  if (row.key.group.nodes < 2) {
    return 0;
  }
  std::map<std::string_view, int64_t> ranks_on_host;
  int64_t most = 0;
  for (const int64_t rank : row.ranks) {
    if (rank >= 0 && rank < std::ssize(run.ranks)) {
      most = std::max(most, ++ranks_on_host[run.ranks[rank].host]);
    }
  }
  // A log may not name its hosts.
  return most == 0 || std::ssize(ranks_on_host) >= row.key.group.nodes
             ? most
             : std::max(ranks_per_node(row.key.group), std::ssize(row.ranks) / row.key.group.nodes);
}

void take_rows(const Run& run, const Cluster& cluster, bool shared_cpus, MeasuredRows& rows) {
  if (!run.ranks.empty() && (run.ranks.front().device_kind == "gpu") != cluster.is_gpu) {
    return;
  }
  const std::string device = device_identity(cluster.device);
  std::map<std::string, bool> is_our_device;
  for (const Measurement& row : run.measurements) {
    if (!is_our_device.contains(row.key.device)) {
      is_our_device[row.key.device] = device_identity(row.key.device) == device;
    }
    const bool is_operation = row.family == family::kernel || row.family == family::collective;
    if (is_operation && is_usable(row) && is_our_device[row.key.device] &&
        row.oversubscribed == shared_cpus) {
      MeasurementKey key = row.key;
      key.device = cluster.device;
      key.timing_mode = key.timing_mode == in_step_timing ? isolated_timing : key.timing_mode;
      rows[std::move(key)] = {row.flops, row.bytes,          row.time.median_seconds,
                              run.id,    row.oversubscribed, busy_ranks_per_node(row, run)};
    }
  }
}

MeasuredRows rows_for(const Cluster& cluster, const std::vector<Run>& runs) {
  // Later rows replace earlier ones. So logs, whose age is unknown, come first, and the rows that shared CPUs
  // as this cluster's ranks do come last.
  MeasuredRows rows;
  for (const bool shared_cpus : {!cluster.oversubscribed, cluster.oversubscribed}) {
    for (const bool imported : {true, false}) {
      for (const Run& run : runs) {
        if (is_imported(run) == imported) {
          take_rows(run, cluster, shared_cpus, rows);
        }
      }
    }
  }
  return rows;
}

void append_number(std::string& code, int64_t number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  code.append(bytes.data(), bytes.size());
}

}  // namespace

struct Pricer::Evidence {
  Evidence(const Cluster& cluster, const std::vector<Run>& runs, const CatalogueConstants& constants)
      : rows(rows_for(cluster, runs)),
        kernels(cluster, constants, rows),
        collectives(cluster, constants, rows) {}

  MeasuredRows rows;
  KernelTimes kernels;
  CollectiveTimes collectives;
};

Pricer::Pricer(Cluster cluster, const std::vector<Run>& runs, const CatalogueConstants& constants)
    : cluster_(std::move(cluster)),
      constants_(constants),
      evidence_(std::make_shared<const Evidence>(cluster_, runs, constants_)) {}

const Pricer::Entry& Pricer::price(const Kernel& kernel) {
  const KernelFacts facts = describe(kernel);
  std::string code;
  code.reserve(128);
  code.append(facts.operation).append(1, '\0').append(facts.variant).append(1, '\0');
  append_number(code, static_cast<int64_t>(facts.type));
  for (const Dimension& dimension : facts.shape) {
    append_number(code.append(dimension.name), dimension.size);
  }
  if (const auto known = prices_.find(code); known != prices_.end()) {
    return known->second;
  }
  MeasurementKey key = kernel_record(facts, cluster_.device, cluster_.threads).key;
  Price price = evidence_->kernels.price(facts, key);
  return prices_.try_emplace(std::move(code), std::move(key), std::move(price)).first->second;
}

const Pricer::Entry& Pricer::price(const Collective& collective, GroupPlacement group) {
  std::string code(1, '\0');
  for (const int64_t number :
       {static_cast<int64_t>(collective.kind), static_cast<int64_t>(collective.type),
        static_cast<int64_t>(collective.reduction), collective.elements, group.ranks, group.nodes}) {
    append_number(code, number);
  }
  if (const auto known = prices_.find(code); known != prices_.end()) {
    return known->second;
  }
  MeasurementKey key = collective_record(collective, cluster_.device, group).key;
  Price price = evidence_->collectives.price(collective, group, key);
  return prices_.try_emplace(std::move(code), std::move(key), std::move(price)).first->second;
}

std::optional<double> Pricer::peak_flops_per_second(DataType type) const {
  const double peak = cluster_.catalogue ? cluster_.catalogue->peak_flops_per_second(type)
                                         : evidence_->kernels.best_flops_per_second(type);
  return peak > 0 ? std::optional(peak) : std::nullopt;
}

}  // namespace plumbline
