#include "frameworks/megatron/logged_run.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "frameworks/megatron/library.hpp"
#include "frameworks/megatron/read_job.hpp"
#include "frameworks/megatron/training_log.hpp"
#include "workload/job_defaults.hpp"

namespace plumbline::inline frameworks {
namespace {

void add_step_time(const std::vector<IterationReport>& iterations, const std::string& source,
                   LoggedRun& run) {
  std::vector<double> seconds = steady_seconds(iterations, run.job.global_batch);
  if (seconds.empty()) {
    throw InputError(
        "{} has no \"elapsed time per iteration\" at the full batch, other than the first; the last rank "
        "prints "
        "those lines, so give a longer log with every rank's output",
        source);
  }
  std::sort(seconds.begin(), seconds.end());
  run.step_seconds = quantile(seconds, 0.5);
  run.reports = std::ssize(seconds);
  constexpr int64_t enough_reports = 3;
  constexpr double widest_spread = 0.1;
  const double lower = quantile(seconds, 0.25);
  const double upper = quantile(seconds, 0.75);
  if (run.reports < enough_reports) {
    run.warnings.push_back(
        fmt::format("{}: its step time rests on only {}", source, counted(run.reports, "progress line")));
  } else if (upper - lower > widest_spread * run.step_seconds) {
    run.warnings.push_back(fmt::format("{}: its step time is unsteady; the middle half runs from {} to {}",
                                       source, format_seconds(lower), format_seconds(upper)));
  }
}

}  // namespace

LoggedRun read_logged_run(const std::filesystem::path& file) {
  const std::string text = read_megatron_text(file);
  if (!is_training_log(text)) {
    throw InputError(
        "{} lacks the table of arguments that Megatron-LM's first rank prints; give the whole log",
        file.string());
  }
  TrainingLog log = read_training_log(text, file);
  auto [request, warnings] = read_megatron_job(std::move(log.settings), Arguments({}, {}), {});
  if (!request.model || !request.devices || !request.sequence || !request.global_batch) {
    throw InputError("{}: its table of arguments lacks {}; give the whole log", file.string(),
                     request.devices ? "seq_length" : "world_size");
  }
  request.precision = request.precision.value_or(DataType::fp32);
  // A log states every setting, so these notes are dropped.
  std::vector<std::string> assumptions;
  LoggedRun run{.job = resolve_job(request, {.is_gpu = true}, megatron_layers(), assumptions),
                .layout = fixed_layout(*request.model, request.layouts),
                .warnings = std::move(warnings)};
  run.layout.devices = *request.devices;
  if (const auto violation = find_violation(run.job, run.layout)) {
    throw InputError("{} describes a run that cannot be estimated: {}", file.string(), *violation);
  }
  add_step_time(log.iterations, file, run);
  return run;
}

}  // namespace plumbline::inline frameworks
