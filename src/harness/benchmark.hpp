#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/cli/options.hpp"
#include "core/cli/report.hpp"
#include "core/json/json.hpp"
#include "harness/session.hpp"

namespace plumbline {

/// A checked request, ready to measure.
struct BenchmarkPlan {
  std::vector<Case> cases;
  MeasureOptions options;
  /// For a benchmark that chooses cases as it goes. It is called on every rank, in place of measuring
  /// `cases`.
  std::function<void(Session&, const BenchmarkPlan&)> measure;
  /// Leaves out the cases that the output profiles already hold.
  bool resume = false;
  /// Whether the missing folders of a text file's path are made.
  bool creates_folders = false;
  /// Stored with the run.
  std::map<std::string, std::string> documents;
  /// Printed before measuring.
  std::vector<std::string> warnings;
  /// Changes or adds to the usual text, and adds keys to the JSON document.
  std::function<void(const Run&, Report&, Json&)> amend_report;
  /// Files in other programs' formats, each with the function that gives its text.
  std::map<std::filesystem::path, std::function<std::string(const Run&)>> extra_files;
  /// May throw a further error for the finished run to end with. Wrong data, or no result, always is one.
  std::function<void(const Run&)> judge;
};

/// A run that was over before the ranks could work together.
struct FalseStart {
  /// For its report, files and judgement.
  BenchmarkPlan plan;
  std::function<void(Run&)> record_findings;
};

/// A program, as it is declared to the harness.
struct Benchmark {
  /// The harness adds the options that all benchmarks share.
  Command command;
  /// Runs on every rank, and must give each the same cases. Throws InputError for a bad request.
  std::function<BenchmarkPlan(const Arguments&, const Machine&)> plan;
  /// Further names for shared options, by the option's own name.
  std::map<std::string, std::vector<std::string>> shared_aliases;
  double default_timeout_seconds = 600;
  /// Runs on every rank before the first collective call, which a dead link would hang. If rank 0 gets an
  /// answer, that ends the job.
  std::function<std::optional<FalseStart>(const Arguments&, HostGroup&, double timeout_seconds)> call_roll;
};

/// The body of a benchmark's `main`. `words` follow the command's name. Bad input gives one message and the
/// same exit status on every rank.
int run_benchmark(const Benchmark& benchmark, const std::vector<std::string>& words);

}  // namespace plumbline
