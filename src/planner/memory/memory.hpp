#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "core/error.hpp"
#include "core/json/json.hpp"
#include "model/memory/breakdown.hpp"
#include "model/memory/fit.hpp"
#include "planner/inputs/command_inputs.hpp"
#include "planner/inputs/problem.hpp"

namespace plumbline::inline planner {

/// One change to a run.
struct Remedy {
  /// The options to add, and the options to drop besides any of the same name.
  std::vector<std::string> options;
  std::vector<std::string> dropped;
  /// What it costs, in words.
  std::string cost;
  int64_t needed_bytes = 0;
  bool fits = false;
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
  std::string framework;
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
  bool has_remedy() const { return !remedies.empty() && remedies.front().fits; }
};

/// A degree that is left out is 1. The GPU, the runs or `device_memory_bytes` give the memory to fit, and
/// `detail` lists modules in the report. Throws InputError, also for a layout that Megatron-LM would refuse.
MemoryResult estimate_memory(const PlanRequest& request, bool detail);

/// Returns the smallest change of each kind that makes a valid layout fit, with the cheapest kinds first. If
/// none fits, returns the one change that comes nearest. The changes are to the options that gave `asked`.
std::vector<Remedy> find_remedies(const Job& job, const UniformLayout& layout, const FitCheck& check,
                                  const JobRequest& asked);

Report to_report(const MemoryResult& result);
/// The report's JSON document.
Json to_document(const MemoryResult& result);

/// `planner memory`'s options, and its answer to them.
Command memory_command();
MemoryResult answer_memory(const Arguments& arguments, CommandInputs& inputs);
ExitStatus run_memory(const Arguments& arguments);

}  // namespace plumbline::inline planner
