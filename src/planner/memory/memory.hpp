#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "core/error.hpp"
#include "core/json/json.hpp"
#include "model/memory/breakdown.hpp"
#include "planner/inputs/command_inputs.hpp"
#include "planner/memory/remedies.hpp"
#include "profile/records.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline planner {

struct MemoryRequest {
  /// A degree that is left out is 1.
  JobRequest job;
  /// Any of these three gives the memory that the run must fit. `gpu` is a catalogue name, and the runs of a
  /// profile also supply a model.
  std::optional<std::string> gpu;
  std::optional<int64_t> device_memory_bytes;
  std::vector<Run> runs;
  std::optional<int64_t> overhead_bytes;
  /// Whether the report lists modules.
  bool detail = false;
  /// The memory that the run must leave free, and the memory that a suggested change should leave free.
  Margin margin;
  Margin advised_margin;
  std::optional<std::string> framework;
};

struct RankMemory {
  Stage stage;
  ParameterCounts parameters;
  RankNeed need;
  StageBreakdown breakdown;
};

struct MemoryResult {
  Job job;
  UniformLayout layout;
  int64_t micro_batches = 0;
  /// The parameters of the whole model, without padding.
  int64_t parameters = 0;
  /// One for each pipeline rank.
  std::vector<RankMemory> ranks;
  Reserve reserve;
  bool detail = false;
  /// What was assumed on the user's behalf.
  std::vector<std::string> notes;

  /// The rest is set only if the request gave a device or its memory. The name may be empty.
  std::string device;
  std::optional<int64_t> device_memory_bytes;
  std::optional<bool> fits;
  /// The memory that the run must leave free to count as fitting.
  int64_t kept_free_bytes = 0;
  /// The changes that would help, if the run does not fit. See find_remedies.
  std::vector<Remedy> remedies;
  /// The highest routing imbalance that fits. It is set only with expert parallelism, and if even routing
  /// fits.
  std::optional<double> survived_imbalance;

  size_t fullest_rank() const;
};

/// Throws InputError for a request that cannot be answered, or a layout that Megatron-LM would refuse.
MemoryResult estimate_memory(const MemoryRequest& request);

Report to_report(const MemoryResult& result);
/// The report's JSON document.
Json to_document(const MemoryResult& result);

/// `planner memory`'s options, and the request that they make.
Command memory_command();
MemoryRequest read_memory_request(const Arguments& arguments, CommandInputs& inputs);
ExitStatus run_memory(const std::vector<std::string>& words);

}  // namespace plumbline::inline planner
