// Fits the frameworks' constants to tables of published runs, and scores each source under constants that
// were fitted without it. Usage: fit_constants RUNS.csv...

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <set>

#include "core/cli/program.hpp"
#include "core/units.hpp"
#include "model/timing/calibration.hpp"
#include "planner/runs/recorded_runs.hpp"

namespace plumbline {
namespace {

/// Round figures, which no run has shaped. The overlap loss is Calculon's, and stays.
constexpr StepConstants unfitted{.kernel_launch_seconds = 20e-6,
                                 .collective_launch_seconds = 20e-6,
                                 .pass_seconds = 500e-6,
                                 .overlap_loss = 0.15,
                                 .node_spread = 0.02,
                                 .expert_launch_seconds = 20e-6,
                                 .exchange_overlap_loss = 0.3};

// The runs of one source err alike, so however many they are, they count as a few.
constexpr double runs_per_source = 4;
constexpr double runs_per_framework = 20;

struct SourcedStep {
  std::string source;
  MeasuredStep step;
};

using ByFramework = std::map<std::string, StepConstants>;

std::vector<StepConstantName> all_but(const std::set<std::string_view>& fixed) {
  std::vector<StepConstantName> free(step_constant_names().begin(), step_constant_names().end());
  std::erase_if(free, [&](const StepConstantName& constant) { return fixed.contains(constant.name); });
  return free;
}

/// The catalogue's attention and network are the best that have been measured. A fit that makes either faster
/// has mistaken something else for it, such as fp8 attention, so that factor is held at 1.
StepConstants fit_own(const std::vector<MeasuredStep>& steps, StepConstants start) {
  std::set<std::string_view> fixed{"link_factor", "overlap_loss", "expert_launch_seconds",
                                   "exchange_overlap_loss"};
  for (;;) {
    const StepConstants fitted = calibrate(steps, start, all_but(fixed));
    if (fitted.attention_factor >= 1 && fitted.network_factor >= 1) {
      return fitted;
    }
    const bool is_attention = fitted.attention_factor < 1;
    fixed.insert(is_attention ? "attention_factor" : "network_factor");
    (is_attention ? start.attention_factor : start.network_factor) = 1;
  }
}

/// The frameworks that are built on torchtitan's way of running FSDP2 have too few runs for a fit of their
/// own.
constexpr const char* fsdp_column = "torchtitan";

std::string column_of(const MeasuredStep& step) {
  const Framework& framework = step.model->framework();
  return framework.library->engine != nullptr ? fsdp_column : framework.name;
}

/// The general constants come from all sources with Megatron-LM's layers, and each framework's own start from
/// those.
ByFramework fit(const std::vector<SourcedStep>& steps) {
  std::map<std::string, double> counts;
  std::map<std::string, std::vector<MeasuredStep>> own_steps;
  for (const auto& [source, step] : steps) {
    ++counts[source];
    own_steps[column_of(step)].push_back(step);
  }
  std::vector<MeasuredStep> all;
  for (const auto& [source, step] : steps) {
    if (column_of(step) != fsdp_column) {
      all.push_back(step);
      all.back().weight = runs_per_source / counts[source];
    }
  }
  const StepConstants general =
      calibrate(all, unfitted, all_but({"link_factor", "network_factor", "overlap_loss"}));
  ByFramework fitted{{"general", general}};
  for (auto& [name, own] : own_steps) {
    for (MeasuredStep& step : own) {
      step.weight = std::min(1.0, runs_per_framework / static_cast<double>(own.size()));
    }
    fitted[name] = fit_own(own, general);
  }
  return fitted;
}

void print_constants(const ByFramework& fitted) {
  std::string heading = "| Constant |";
  std::string rule = "|---|";
  for (const auto& [name, constants] : fitted) {
    heading += fmt::format(" {} |", name);
    rule += "---|";
  }
  fmt::print("{}\n{}\n", heading, rule);
  for (const StepConstantName& constant : step_constant_names()) {
    fmt::print("| `{}` |", constant.name);
    for (const auto& [name, constants] : fitted) {
      fmt::print(" {:.3g} |", constants.*constant.value);
    }
    fmt::print("\n");
  }
}

void print_left_out(const std::vector<SourcedStep>& steps) {
  std::set<std::string> sources;
  for (const SourcedStep& step : steps) {
    sources.insert(step.source);
  }
  fmt::print("\n| Source | Runs | Mean error, left out of the fit |\n|---|---|---|\n");
  for (const std::string& source : sources) {
    std::vector<SourcedStep> others = steps;
    const size_t count =
        std::erase_if(others, [&](const SourcedStep& step) { return step.source == source; });
    const ByFramework fitted = fit(others);
    double sum = 0;
    for (const auto& [own_source, step] : steps) {
      const auto own = fitted.find(column_of(step));
      if (own_source == source) {
        sum += std::abs(
            relative_errors({step}, own != fitted.end() ? own->second : fitted.at("general")).front());
      }
    }
    fmt::print("| {} | {} | {} |\n", source, count, format_percent(sum / static_cast<double>(count)));
  }
}

ExitStatus run(const std::vector<std::string>& words) {
  if (words.empty()) {
    throw InputError("give one or more tables of runs");
  }
  std::vector<std::string> notes;
  RunModeller modeller({});
  std::vector<SourcedStep> steps;
  for (const std::string& table : words) {
    for (const TrainingRun& recorded : read_training_runs(table, notes)) {
      if (recorded.observed.step_seconds && recorded.placement.empty() && recorded.grade != "C") {
        const auto [model, layout] = modeller.model(recorded);
        steps.push_back({recorded.source, {model, model->outline(layout), *recorded.observed.step_seconds}});
      }
    }
  }
  print_constants(fit(steps));
  // The rest takes a fit for each source.
  static_cast<void>(std::fflush(stdout));
  print_left_out(steps);
  return ExitStatus::done;
}

}  // namespace
}  // namespace plumbline

int main(int count, char** words) {
  return plumbline::run_program("fit_constants", [&] { return plumbline::run({words + 1, words + count}); });
}
