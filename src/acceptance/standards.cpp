#include "acceptance/standards.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "core/error.hpp"
#include "core/json_fields.hpp"
#include "core/json_settings.hpp"
#include "core/text.hpp"
#include "model/timing/link_model.hpp"
#include "profile/results.hpp"

namespace plumbline {
namespace {

constexpr std::array local_checks{rate_check::gemm,    rate_check::memory,  rate_check::to_device,
                                  rate_check::to_host, rate_check::in_node, rate_check::link};
constexpr std::array job_checks{rate_check::incast, "all_reduce", "all_gather", "reduce_scatter",
                                "all_to_all"};

bool is_among(const auto& checks, const std::string& name) {
  return std::ranges::any_of(checks, [&](const char* check) { return rate_name(check) == name; });
}

int64_t host_count(const std::vector<RankRecord>& ranks) {
  std::set<std::string> hosts;
  for (const RankRecord& rank : ranks) {
    hosts.insert(rank.host);
  }
  return std::ssize(hosts);
}

bool has_like_nodes(const std::vector<RankRecord>& left, const std::vector<RankRecord>& right) {
  return !left.empty() && left.front().device == right.front().device &&
         left.front().threads == right.front().threads &&
         std::ssize(left) * host_count(right) == std::ssize(right) * host_count(left);
}

Yardstick floor_at(double rate, const char* basis) {
  return rate > 0 ? Yardstick{rate, rate, basis} : Yardstick{};
}

}  // namespace

std::string rate_name(const std::string& check) {
  return check + (check == rate_check::gemm ? "_flops_per_second" : "_bytes_per_second");
}

RatesByName parse_expectations(std::string_view text, const std::string& source) {
  std::vector<std::string> names;
  std::ranges::transform(local_checks, std::back_inserter(names), rate_name);
  std::ranges::transform(job_checks, std::back_inserter(names), rate_name);
  const Json document = parse_settings(text, source);
  if (!document.is_object() || document.empty()) {
    throw InputError("{} must be a JSON object of floors, such as {{\"link_bytes_per_second\": 40e9}}",
                     source);
  }
  const JsonFields fields(document, source);
  RatesByName floors;
  for (const auto& item : document.items()) {
    const std::string& name = item.key();
    if (std::ranges::count(names, name) == 0) {
      throw InputError("{} has the unknown key '{}'; {}", source, printable(name),
                       suggest_among(name, names));
    }
    floors[name] = fields.required_number(name);
    if (floors[name] < 0) {
      throw InputError("{}: {} is negative; give the least rate that passes, or 0 for no floor", source,
                       name);
    }
  }
  return floors;
}

RatesByName baseline_rates(const Profile& profile, const std::vector<RankRecord>& ranks,
                           const std::string& sizes, const std::string& source) {
  const auto sizes_of = [](const Run& run) {
    const auto document = run.documents.find(sizes_document_name);
    return document == run.documents.end() ? "" : document->second;
  };
  const Run* unlike = nullptr;
  for (const Run& run : std::views::reverse(profile.runs)) {
    if (run.verdict != outcome::pass) {
      continue;
    }
    if (!has_like_nodes(run.ranks, ranks) || sizes_of(run) != sizes) {
      unlike = unlike != nullptr ? unlike : &run;
      continue;
    }
    RatesByName rates;
    for (const MetricRecord& metric : run.metrics) {
      if (metric.value > 0 && (is_among(local_checks, metric.name) ||
                               (run.ranks.size() == ranks.size() && is_among(job_checks, metric.name)))) {
        rates[metric.name] = metric.value;
      }
    }
    return rates;
  }
  if (unlike != nullptr && has_like_nodes(unlike->ranks, ranks)) {
    throw InputError("the baseline {} was measured at {}; give the same --gemm-size and --message-size",
                     source, printable(sizes_of(*unlike)));
  }
  if (unlike != nullptr) {
    throw InputError(
        "the baseline {} is of {}, and this job has {}; it needs the same devices and ranks per node", source,
        describe_ranks(unlike->ranks), describe_ranks(ranks));
  }
  throw InputError("{} holds no acceptance run that passed; make one with `clusterbench accept --output {}`",
                   source, shell_quoted(source));
}

Standard Standards::of(const std::string& check, const Yardstick& usual_floor) const {
  // A CPU shares its caches and memory with the system, and a job's collectives share the fabric.
  constexpr double steady_tolerance = 0.1;
  constexpr double noisy_tolerance = 0.35;
  const std::string name = rate_name(check);
  const bool is_steady = check == rate_check::link || (on_gpus && is_among(local_checks, name));
  const double steady = tolerance.value_or(steady_tolerance);
  Standard standard{check, check == rate_check::gemm ? "FLOP/s" : "B/s",
                    is_steady ? steady : std::max(steady, noisy_tolerance), usual_floor};
  if (const auto given = expected.find(name); given != expected.end()) {
    standard.floor = floor_at(given->second, "expect");
  } else if (const auto known = baseline.find(name); known != baseline.end()) {
    standard.floor = {known->second, known->second * (1 - standard.tolerance), "baseline"};
  }
  return standard;
}

Yardstick gemm_floor(const std::string& device, DataType type) {
  const auto known = find_catalogue_device(device);
  return floor_at(known ? 0.7 * known->peak_flops_per_second(type) * known->best_gemm_share *
                              known->sustained_share_of_best
                        : 0,
                  "catalogue");
}

Yardstick memory_floor(const std::string& device) {
  const auto known = find_catalogue_device(device);
  return floor_at(known ? 0.6 * known->memory_bytes_per_second : 0, "catalogue");
}

Yardstick host_copy_floor(double pcie_generation, double pcie_lanes) {
  // A lane of the third generation carries 0.985 GB/s, and each generation about doubles that.
  return floor_at(0.3 * 0.985e9 * std::exp2(pcie_generation - 3) * pcie_lanes, "port rate");
}

Yardstick all_reduce_floor(const std::string& device, GroupPlacement group, int64_t bytes,
                           double node_bytes_per_second) {
  auto known = find_catalogue_device(device);
  if (!known || group.ranks != group.nodes * known->devices_per_node ||
      (group.nodes > 1 && node_bytes_per_second == 0)) {
    return {};
  }
  if (group.nodes > 1) {
    known->node_network_bytes_per_second = node_bytes_per_second;
  }
  Cluster cluster = catalogue_cluster(*known);
  cluster.devices = group.ranks;
  const Call call{CollectiveKind::all_reduce, group};
  const auto size = static_cast<double>(bytes);
  return floor_at(
      0.5 * bus_factor(call.kind, group.ranks) * size / LinkModel(cluster, {}).seconds(call, size),
      "catalogue");
}

Yardstick link_floor(double line_bytes_per_second, bool is_rdma) {
  // One TCP stream is held back by its CPU well before a fast port is full.
  constexpr double tcp_stream_bytes_per_second = 10e9 / 8;
  return floor_at(
      0.4 * (is_rdma ? line_bytes_per_second : std::min(line_bytes_per_second, tcp_stream_bytes_per_second)),
      "port rate");
}

Yardstick incast_floor(double link_bytes_per_second) {
  return floor_at(0.25 * link_bytes_per_second, "links");
}

}  // namespace plumbline
