// The text, JSON and table of trained steps.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "core/units.hpp"
#include "profile/keys.hpp"
#include "profile/trained_steps.hpp"

namespace plumbline::inline profile {
namespace {

double seconds_of(const TrainedStep& step) {
  return is_usable(step.row) ? step.row.time.median_seconds : not_measured;
}

std::string signed_percent(double share) { return fmt::format("{:+.1f}%", 100 * share); }

std::string comparison_line(std::string_view name, const std::string& predicted, const std::string& measured,
                            const std::string& error) {
  const std::string line = fmt::format("  {:<28}{:>11}{:>11}{:>8}", name, predicted, measured, error);
  return line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
}

double seconds_in(const std::vector<PartTime>& parts, const std::string& name) {
  const auto found = std::ranges::find(parts, name, &PartTime::name);
  return found != parts.end() ? found->seconds : 0;
}

/// Each part's error is a fraction of the whole step, so that the errors add up to the step's.
std::string time_lines(const TrainedStep& step) {
  const double whole_seconds = step.row.time.median_seconds;
  const auto line = [&](std::string_view name, double predicted, double measured) {
    const auto shown = [](double seconds) { return seconds > 0 ? format_seconds(seconds) : "0"; };
    return comparison_line(
        name, step.predicted_seconds ? shown(predicted) : "-", shown(measured),
        step.predicted_seconds ? signed_percent((predicted - measured) / whole_seconds) : "");
  };
  std::string text = line("step", step.predicted_seconds.value_or(0), whole_seconds);
  for (const auto& [name, seconds] : step.parts) {
    constexpr double least_share = 0.0005;
    if (const double predicted = seconds_in(step.predicted_parts, name);
        std::max(predicted, seconds) >= least_share * whole_seconds) {
      text += line("  " + part_label(printable(name)), predicted, seconds);
    }
  }
  return text;
}

/// With many ranks, those with the same prediction share a line, which shows their highest peak.
std::string memory_lines(const TrainedStep& step) {
  constexpr size_t most_single_ranks = 8;
  const size_t ranks = std::min(step.peak_bytes.size(), step.predicted_peak_bytes.size());
  std::string text;
  for (size_t first = 0, end = 0; first < ranks; first = end) {
    const int64_t predicted = step.predicted_peak_bytes[first];
    int64_t measured = step.peak_bytes[end++];
    for (; ranks > most_single_ranks && end < ranks && step.predicted_peak_bytes[end] == predicted; ++end) {
      measured = std::max(measured, step.peak_bytes[end]);
    }
    text += comparison_line(
        end == first + 1 ? fmt::format("peak memory, rank {}", first)
                         : fmt::format("peak memory, ranks {}-{}", first, end - 1),
        format_bytes(predicted), format_bytes(measured),
        signed_percent(static_cast<double>(predicted - measured) / static_cast<double>(measured)));
  }
  return text;
}

std::string step_text(const TrainedStep& step) {
  const Measurement& row = step.row;
  std::string text = fmt::format("\nPlan {}: {}\n", step.plan_number, printable(row.name));
  if (row.time.samples == 0) {
    return text + "  Not run: " + wrapped(printable(row.detail), 2) + ".\n";
  }
  text += comparison_line("", "predicted", "measured", "error") + time_lines(step) + memory_lines(step);
  std::string remarks =
      row.time.samples == 1
          ? "One step was timed."
          : fmt::format("The step is the median of {}, from {} to {}.", row.time.samples,
                        format_seconds(row.time.min_seconds), format_seconds(row.time.max_seconds));
  if (seconds_in(step.parts, "pipeline_transfers") > 0) {
    remarks += fmt::format(" The breakdown is for stage {}.", step.stage + 1);
  }
  if (step.losses.size() > 1) {
    remarks += fmt::format(" The loss went from {:.4f} to {:.4f} in {} steps.", step.losses.front(),
                           step.losses.back(), step.losses.size());
  }
  if (step.routing_imbalance) {
    remarks +=
        fmt::format(" Routing sent a rank up to {:.2f} times the mean; --routing-imbalance plans for that.",
                    *step.routing_imbalance);
  }
  if (row.oversubscribed) {
    remarks += " The time includes waiting for CPUs that other ranks or programs also used.";
  }
  if (!row.detail.empty()) {
    remarks += " Note: " + printable(row.detail) + ".";
  }
  return text + "  " + wrapped(remarks, 2) + "\n";
}

std::vector<const TrainedStep*> measured_among(const std::vector<TrainedStep>& steps) {
  std::vector<const TrainedStep*> measured;
  for (const TrainedStep& step : steps) {
    if (is_usable(step.row)) {
      measured.push_back(&step);
    }
  }
  return measured;
}

const TrainedStep& fastest_of(const std::vector<const TrainedStep*>& measured) {
  return **std::ranges::min_element(measured, {}, [](const TrainedStep* step) { return seconds_of(*step); });
}

std::string verdict_text(const std::vector<const TrainedStep*>& measured) {
  const TrainedStep& fastest = fastest_of(measured);
  const TrainedStep& first = *measured.front();
  std::string text =
      &first == &fastest
          ? fmt::format("Plan {} was the fastest.", first.plan_number)
          : fmt::format("Plan {} was the fastest, and plan {} took {} longer.", fastest.plan_number,
                        first.plan_number, format_percent(seconds_of(first) / seconds_of(fastest) - 1));
  std::vector<std::string> close;
  for (const TrainedStep* step : measured) {
    if (step != &fastest && step->row.time.min_seconds <= fastest.row.time.max_seconds) {
      close.push_back(std::to_string(step->plan_number));
    }
  }
  if (!close.empty()) {
    text += fmt::format(
        " The step times of plan{} {} overlap plan {}'s, so the order may be noise; raise --steps.",
        close.size() > 1 ? "s" : "", join(close, ", "), fastest.plan_number);
  }
  return wrapped(text, 0) + "\n";
}

Json parts_json(const std::vector<PartTime>& parts) {
  Json breakdown;
  for (const auto& [name, seconds] : parts) {
    breakdown[name + "_seconds"] = seconds;
  }
  return breakdown;
}

}  // namespace

std::string part_label(std::string name) {
  std::ranges::replace(name, '_', ' ');
  if (name.starts_with("tp ") || name.starts_with("cp ")) {
    return (name.front() == 't' ? "TP" : "CP") + name.substr(2);
  }
  return name == "products" ? std::string("GEMMs") : name;
}

Table trained_steps_table(const std::vector<TrainedStep>& steps) {
  Table table{{{"plan", "plan"},
               {"layout", "layout"},
               {"status"},
               {"detail"},
               {"predicted_step_seconds", "predicted", Unit::seconds},
               {"step_seconds", "measured", Unit::seconds},
               {"step_error", "error", Unit::share},
               {"predicted_peak_bytes"},
               {"peak_bytes"}}};
  const auto bytes = [](const std::vector<int64_t>& by_rank) {
    return by_rank.empty() ? Cell() : Cell(std::ranges::max(by_rank));
  };
  for (const TrainedStep& step : steps) {
    const double predicted = step.predicted_seconds.value_or(not_measured);
    table.rows.push_back({step.plan_number, step.row.name, step.row.status, step.row.detail, predicted,
                          seconds_of(step), predicted / seconds_of(step) - 1,
                          bytes(step.predicted_peak_bytes), bytes(step.peak_bytes)});
  }
  return table;
}

std::string trained_steps_text(const std::vector<TrainedStep>& steps) {
  std::string text;
  for (const TrainedStep& step : steps) {
    text += step_text(step);
  }
  if (const auto measured = measured_among(steps); measured.size() > 1) {
    text += "\n" + to_text(trained_steps_table(steps)) + "\n" + verdict_text(measured);
  }
  return text;
}

Json trained_steps_json(const std::vector<TrainedStep>& steps) {
  Json plans = json_rows({trained_steps_table(steps)});
  for (size_t index = 0; index < steps.size(); ++index) {
    const TrainedStep& step = steps[index];
    plans[index].update(
        {{"timed_step_seconds", step.row.slowest_samples()},
         {"losses", step.losses},
         {"gradient_norms", step.gradient_norms},
         {"breakdown_stage", step.stage},
         {"breakdown", parts_json(step.parts)},
         {"predicted_breakdown", parts_json(step.predicted_parts)},
         {"rank_peak_bytes", step.peak_bytes},
         {"predicted_rank_peak_bytes", step.predicted_peak_bytes},
         {"routing_imbalance", step.routing_imbalance ? Json(*step.routing_imbalance) : Json()}});
  }
  const auto measured = measured_among(steps);
  Json document =
      plans.empty() ? Json::object() : plans[measured.empty() ? 0 : measured.front() - steps.data()];
  document["fastest_plan"] = measured.empty() ? Json() : Json(fastest_of(measured).plan_number);
  document["plans"] = std::move(plans);
  return document;
}

}  // namespace plumbline::inline profile
