#pragma once

#include <string>
#include <vector>

#include "workload/schedule/schedule.hpp"

namespace plumbline::inline formats {

struct TraceSpan {
  /// An index into the trace's tracks.
  size_t track = 0;
  std::string name;
  /// Such as "forward".
  std::string category;
  double start_seconds = 0;
  double seconds = 0;
};

struct Trace {
  std::string title;
  std::vector<std::string> tracks;
  std::vector<TraceSpan> spans;
};

/// "forward 3", or under interleaving "forward 3, chunk 1".
std::string action_name(const Action& action, bool is_interleaved);

/// Writes Chrome's trace event format, which Perfetto opens.
std::string to_trace_events(const Trace& trace);

}  // namespace plumbline::inline formats
