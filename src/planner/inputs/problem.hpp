#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frameworks/framework.hpp"
#include "model/cluster.hpp"
#include "workload/job_defaults.hpp"

namespace plumbline::inline planner {

/// A framework's constants, fitted to a user's runs. The errors are means of their sizes.
struct Calibration {
  std::string framework;
  StepConstants before;
  StepConstants after;
  int64_t runs = 0;
  double error_before = 0;
  double error_after = 0;
  std::optional<double> held_out_error;
};

/// Of a whole training run.
struct Budget {
  std::optional<double> tokens;
  std::optional<double> price_per_device_hour;
};

struct PlanRequest {
  JobRequest job;
  /// A catalogue name.
  std::optional<std::string> gpu;
  /// In the order of `sort_by_trust`; may be empty.
  std::vector<Run> runs;
  int64_t plan_count = 10;
  /// Replaces the catalogue's.
  std::optional<double> node_network_bytes_per_second;
  /// By default, the only one that was calibrated, or else the device's.
  std::optional<std::string> framework;
  std::vector<Calibration> calibrations;
  Budget budget;
  /// From a cluster file; they replace what the profile or the catalogue says.
  std::optional<int64_t> device_memory_bytes;
  std::optional<double> link_bytes_per_second;
  double search_seconds = 10;
  std::optional<int64_t> overhead_bytes;
  /// What a layout must have to spare. A given one that lacks `advised_margin` is noted.
  Margin margin;
  Margin advised_margin;
  /// What was assumed in making the request.
  std::vector<std::string> notes;
  /// The tiers of switches above the network.
  std::vector<Tier> tiers;
};

/// A request with every blank filled, from the profile or from defaults.
struct Problem {
  Job job;
  Cluster cluster;
  LayoutSpace layouts;
  Framework framework;
  /// What was assumed on the user's behalf.
  std::vector<std::string> notes;
};

/// Throws InputError if the request names no model or no machine.
Problem resolve_problem(const PlanRequest& request);

}  // namespace plumbline::inline planner
