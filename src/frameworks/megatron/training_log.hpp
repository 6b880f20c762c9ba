#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "frameworks/megatron/settings.hpp"

namespace plumbline::inline frameworks {

/// One of Megatron-LM's progress lines. Its time is the mean since the line before.
struct IterationReport {
  double seconds = 0;
  /// This is 0 if the line does not give it.
  int64_t global_batch = 0;
};

struct TrainingLog {
  MegatronSettings settings;
  std::vector<IterationReport> iterations;
};

/// Whether the text holds the table of arguments that Megatron-LM prints when it starts.
bool is_training_log(std::string_view text);

/// For a restarted job, reads the last start that reached an iteration. Launchers' line prefixes are ignored.
TrainingLog read_training_log(std::string_view text, const std::string& source);

/// The times at the full batch, without the first ones, which include compiling and allocating.
std::vector<double> steady_seconds(const std::vector<IterationReport>& iterations, int64_t global_batch);

}  // namespace plumbline::inline frameworks
