#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collectives/command/rank_statistic.hpp"
#include "collectives/dlrm.hpp"
#include "collectives/overlap.hpp"
#include "collectives/point_to_point.hpp"
#include "core/cli/arguments.hpp"
#include "harness/launch/machine.hpp"
#include "harness/sampling.hpp"

namespace plumbline {

enum class CommsMode { collectives, pair, pt2pt, matrix, compute, overlap, dlrm };

enum class CommsFormat { table, nccl_tests, param };

/// commsbench's command line, checked against the machine.
struct CommsRequest {
  CommsMode mode = CommsMode::collectives;
  CommsFormat format = CommsFormat::table;
  /// For a log in nccl-tests' JSON.
  std::optional<std::string> json_log;
  std::optional<RankStatistic> statistic;
  /// NCCL_TESTS_MIN_BW, in GB/s.
  std::optional<double> expected_busbw;
  SamplingRule rule;
  bool uses_nccl = false;

  std::vector<CollectiveKind> kinds;
  std::vector<DataType> types;
  std::vector<Reduction> reductions;
  std::vector<int64_t> sizes_bytes;
  int root = 0;
  /// With neither, each collective's own default.
  bool in_place = false;
  bool out_of_place = false;
  /// Of an uneven all_to_allv.
  std::vector<int64_t> weights;
  bool weights_rotate = false;

  /// Of each world rank; all 0 unless the world is split.
  std::vector<int> colours;
  /// Empty where not given.
  std::vector<int> sources;
  std::vector<int> destinations;
  std::vector<RankPair> pairs;
  int64_t window = 1;

  CollectiveKind second_kind = CollectiveKind::all_reduce;
  bool on_two_communicators = false;
  Computation computation;
  DlrmShape dlrm;

  std::vector<std::string> warnings;
};

/// Throws InputError. Also reads NCCL_TESTS_SPLIT and NCCL_TESTS_MIN_BW.
CommsRequest read_comms_request(const Arguments& arguments, const Machine& machine);

}  // namespace plumbline
