#include "compute/sizing_text.hpp"

#include <fmt/core.h>
#include <algorithm>

#include "core/text.hpp"
#include "profile/keys.hpp"
#include "profile/results/results.hpp"

namespace plumbline::inline compute {
namespace {

const std::string rule = std::string(80, '-') + "\n";

}  // namespace

std::string sizing_header(const Run& run) {
  std::string text = fmt::format("Benchmark started at {}\nCommand: {}\nDevices: {}\n", run.started,
                                 printable(run.command), describe_ranks(run.ranks));
  for (const auto& [library, version] : run.versions) {
    text += fmt::format("Version of {}: {}\n", library, printable(version));
  }
  return text + fmt::format("Times are the minimum over samples.\nNotes: {}\n{}", printable(run.notes), rule);
}

std::string sizing_lines(const Measurement& row, const std::string& time_label,
                         const std::string& rate_label) {
  if (!is_usable(row)) {
    return fmt::format("No result ({}: {}) for: {}\n", row.status, row.detail, time_label);
  }
  const double seconds = row.time.min_seconds;
  const std::string rate =
      fmt::format("{}: {:.6f}\n", rate_label, static_cast<double>(row.flops) / seconds / 1e12);
  return fmt::format("{}: {:.9f}\n{}{}", time_label, seconds, row.flops > 0 ? rate : "",
                     row.detail.empty() ? "" : "Remark: " + row.detail + "\n");
}

std::string sizing_lines(const Measurement& row, const std::string& subject) {
  return sizing_lines(row, "Elapsed time for " + subject, "Throughput (in TFLOP/s) for " + subject);
}

std::string device_text(const Measurement& row) {
  return printable(row.key.device) +
         (row.key.threads > 0 ? " with " + counted(row.key.threads, "thread") : "");
}

int64_t dimension_of(const Measurement& row, std::string_view name) {
  const std::vector<Dimension> shape = parse_shape(row.key.shape);
  const auto found = std::ranges::find(shape, name, &Dimension::name);
  return found == shape.end() ? 0 : found->size;
}

std::string sizing_gemms_text(const Run& run) {
  std::string text;
  std::string last_setting;
  for (const Measurement& row : run.measurements) {
    if (row.family == family::probe) {
      continue;
    }
    const std::string setting =
        fmt::format("Type and layout: {} {}, on {}\n", row.key.data_type, row.key.variant, device_text(row));
    text += setting != last_setting ? setting : "";
    last_setting = setting;
    const std::string sizes = fmt::format("{}x{}x{}", dimension_of(row, "rows"), dimension_of(row, "inner"),
                                          dimension_of(row, "columns"));
    text +=
        sizing_lines(
            row, row.name == "bmm" ? fmt::format("bmm ({}x{})", dimension_of(row, "batch"), sizes) : sizes) +
        rule;
  }
  return text;
}

}  // namespace plumbline::inline compute
