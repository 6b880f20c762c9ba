#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "workload/job.hpp"

namespace plumbline::inline workload {

/// The name of a RecordedJob among a run's documents.
constexpr const char* job_document_name = "job";

/// What a benchmark run was measuring for, so that the planner can plan it with no further options.
/// A global batch or a device count of 0 was left open.
struct RecordedJob {
  Job job;
  int64_t devices = 0;
  int64_t devices_per_node = 1;
  /// This is false if the benchmark was given a layer's sizes but no layer count.
  bool layers_given = true;

  bool operator==(const RecordedJob&) const = default;
};

std::string to_document(const RecordedJob& recorded);

/// Throws InputError naming `source`.
RecordedJob parse_job_document(std::string_view text, const std::string& source);

}  // namespace plumbline::inline workload
