#include "harness/benchmark.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "backend/gpu/gpu_libraries.hpp"
#include "backend/gpu/gpu_presence.hpp"
#include "backend/mpi/mpi_world.hpp"
#include "core/cli/program.hpp"
#include "core/cli/report.hpp"
#include "core/files/file_uses.hpp"
#include "core/files/files.hpp"
#include "core/json/json.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "harness/launch/agreement.hpp"
#include "harness/launch/launcher.hpp"
#include "harness/launch/placement.hpp"
#include "harness/plan_checks.hpp"
#include "profile/keys.hpp"
#include "profile/results/results.hpp"

namespace plumbline {
namespace {

struct SharedOptions {
  Destinations destinations;
  double timeout_seconds = 0;
  DeviceOptions device;
};

Command with_shared_options(const Benchmark& benchmark) {
  Command command = benchmark.command;
  std::vector<Option> shared = report_options(
      "Append to an .h5 profile, or write a .csv, .json or text file; may be repeated (default: run.h5)");
  shared.insert(shared.end(),
                {{"notes", OptionKind::value, "TEXT", "Stored with the run"},
                 device_option(),
                 {"threads", OptionKind::value, "N",
                  "Threads of each rank on a CPU (default: its share of the CPUs it is bound to)"},
                 {"timeout", OptionKind::value, "SECONDS",
                  fmt::format("End the job if nothing finishes for this long; 0 never does (default: {})",
                              benchmark.default_timeout_seconds)}});
  for (Option& option : shared) {
    if (const auto more = benchmark.shared_aliases.find(option.name);
        more != benchmark.shared_aliases.end()) {
      option.aliases.insert(option.aliases.end(), more->second.begin(), more->second.end());
    }
  }
  command.options.insert(command.options.end(), shared.begin(), shared.end());
  return command;
}

SharedOptions read_shared_options(const Benchmark& benchmark, const Arguments& arguments) {
  SharedOptions options{read_destinations(arguments),
                        arguments.seconds("timeout").value_or(benchmark.default_timeout_seconds)};
  options.device = read_device_options(arguments, options.timeout_seconds);
  if (!arguments.has("output")) {
    options.destinations.profiles = {default_profile_name};
  }
  return options;
}

Report report_of(const Run& run, const BenchmarkPlan& plan) {
  const std::vector<Table> tables = result_tables(run);
  Json document{
      {"run", run.id}, {"program", run.program}, {"versions", run.versions}, {"results", json_rows(tables)}};
  Report report{.text = results_text(run), .csv = to_csv(tables)};
  if (plan.amend_report) {
    plan.amend_report(run, report, document);
  }
  report.json = json_text(document);
  return report;
}

/// Throws unless the run gave right answers, and at least one.
void check_results(const Run& run, bool has_resumed) {
  const std::vector<Measurement>& rows = run.measurements;
  const auto wrong = std::find_if(rows.begin(), rows.end(),
                                  [](const auto& row) { return row.status == status::wrong_data; });
  if (wrong != rows.end()) {
    throw Error(ExitStatus::answer_is_no, fmt::format("{} {} gave wrong data ({}); its time is never used",
                                                      wrong->name, wrong->key.shape, wrong->detail));
  }
  const auto is_answer = [](const Measurement& row) { return is_usable(row) && row.family != family::probe; };
  if (!has_resumed && std::none_of(rows.begin(), rows.end(), is_answer)) {
    const auto refused = std::find_if_not(rows.begin(), rows.end(), is_usable);
    throw RunError("nothing was measured: {}",
                   refused == rows.end() ? "the time limit is too short" : refused->detail);
  }
}

/// The newest usable result under each key that every one of the profiles has.
std::map<MeasurementKey, Measurement> rows_held_by_all(const std::vector<std::filesystem::path>& profiles) {
  std::map<MeasurementKey, Measurement> common;
  for (const auto& profile : profiles) {
    std::map<MeasurementKey, Measurement> rows;
    const Profile held = read_profile(profile, Samples::leave_out);
    for (const Run& run : held.runs) {
      for (const Measurement& row : run.measurements) {
        if (is_usable(row) && row.family != family::probe &&
            (&profile == &profiles.front() || common.contains(row.key))) {
          rows[row.key] = row;
        }
      }
    }
    common = std::move(rows);
  }
  return common;
}

/// A run that ends before it has read the files that its options name must not write over them either.
void record_unread_inputs(const Command& command, const Arguments& arguments, const BenchmarkPlan& plan) {
  auto outputs = plan.extra_files;
  for (const Option& option : command.options) {
    for (const std::string& value : arguments.texts(option.name)) {
      if (option.value_name.starts_with("FILE") && outputs.erase(value) == 0) {
        record_use(value, FileUse::read);
      }
    }
  }
}

/// One rank's part in one launch of a benchmark.
class Launch {
 public:
  Launch(const Benchmark& benchmark, const Launcher& launcher, HostGroup& world)
      : benchmark_(benchmark),
        launcher_(launcher),
        world_(world),
        program_(split(benchmark.command.name, ' ').front()) {}

  /// `starting` watches the start, and gives way to a supervisor that can save the run.
  void run(const Command& command, const std::vector<std::string>& words,
           std::optional<Supervisor>& starting) {
    call_roll(command, words);
    std::optional<Arguments> arguments;
    agree(world_, [&] {
      check_world(launcher_, world_);
      arguments = parse_arguments(command, words);
      options_ = read_shared_options(benchmark_, *arguments);
    });
    machine_ = open_machine(world_, options_.device);
    agree(world_, [&] {
      plan_ = benchmark_.plan(*arguments, machine_);
      check_something_fits(plan_.cases, machine_);
    });
    check_same_cases(plan_.cases, world_);
    Roster roster(world_.rank(), machine_.ranks, machine_.process_ids);
    // The profile's lock has a time limit of its own.
    starting.reset();
    agree(world_, [&] { start_recording(*arguments, words); });

    Supervisor supervisor(program_, recorder_.get(), options_.timeout_seconds, std::move(roster));
    Session session({world_, machine_, supervisor, recorder_.get(), progress_style(),
                     options_.timeout_seconds, std::move(earlier_rows_), [this] { end_job(); }});
    if (plan_.measure) {
      plan_.measure(session, plan_);
    } else {
      session.measure(plan_.cases, plan_.options);
    }
    supervisor.suspend_watchdog();
    agree(world_, [&] { conclude("complete", session.cases_resumed(), session.cases_passed_over()); });
  }

  /// Keeps the finished measurements of a run that failed.
  void save_failed_run() {
    try {
      if (recorder_) {
        recorder_->finish("failed");
      }
    } catch (const Error& error) {
      report_error(program_, error);
    }
  }

  const std::string& program() const { return program_; }

 private:
  void call_roll(const Command& command, const std::vector<std::string>& words) {
    if (!benchmark_.call_roll) {
      return;
    }
    std::optional<Arguments> arguments;
    try {
      arguments = parse_arguments(command, words);
      options_ = read_shared_options(benchmark_, *arguments);
    } catch (const InputError&) {
      // The ranks agree on the mistake next.
      return;
    }
    auto false_start = benchmark_.call_roll(*arguments, world_, options_.timeout_seconds);
    if (false_start && world_.rank() == 0) {
      plan_ = std::move(false_start->plan);
      record_unread_inputs(benchmark_.command, *arguments, plan_);
      start_recording(*arguments, words);
      recorder_->edit(false_start->record_findings);
      end_job();
    }
  }

  /// Only an abort makes a launcher return our status while other ranks hang. It comes after everything is
  /// saved, and the alarm covers a library that cannot take it from this thread.
  [[noreturn]] void end_job() {
    constexpr unsigned longest_abort_seconds = 10;
    const int exit_status = run_program(program_, [&] {
      conclude("failed", 0, 0);
      return ExitStatus::could_not_finish;
    });
    // The launcher is still passing the report on.
    sleep_seconds(0.5);
    alarm(longest_abort_seconds);
    world_.abort(exit_status);
    std::_Exit(exit_status);
  }

  Progress::Style progress_style() const {
    if (world_.rank() != 0) {
      return Progress::Style::hidden;
    }
    return !launcher_.present && isatty(STDERR_FILENO) != 0 ? Progress::Style::bar : Progress::Style::lines;
  }

  void start_recording(const Arguments& arguments, const std::vector<std::string>& words) {
    if (world_.rank() != 0) {
      return;
    }
    Run run{.id = new_run_id(),
            .program = program_,
            .command = benchmark_.command.name,
            .started = utc_timestamp(),
            .notes = arguments.text("notes").value_or(""),
            .environment = recorded_environment(),
            .documents = plan_.documents,
            .ranks = machine_.ranks};
    for (const std::string& word : words) {
      run.command += " " + shell_quoted(word);
    }
    if (machine_.device) {
      run.versions = machine_.device->info().versions;
    }
    run.versions["plumbline"] = plumbline_version();
    run.versions["mpi"] = mpi_library_version();
    const bool on_gpus = machine_.planned_device.kind == "gpu";
    for (int64_t rank = 0; on_gpus && rank < world_.size(); ++rank) {
      run.metrics.push_back({.rank = rank, .name = launch_metric, .value = machine_.launch_seconds[rank]});
    }
    const Destinations& destinations = options_.destinations;
    if (plan_.resume && destinations.profiles.empty()) {
      throw InputError("--resume reads the profile that the run appends to; add --output FILE.h5");
    }
    for (const auto& file :
         plan_.creates_folders ? destinations.files : std::vector<std::filesystem::path>()) {
      // A failure is reported by the check that follows.
      std::error_code ignored;
      std::filesystem::create_directories(file.parent_path(), ignored);
    }
    check_report_files(destinations);
    for (const auto& [file, text_of] : plan_.extra_files) {
      check_replaceable(file);
    }
    std::vector<std::filesystem::path> files = destinations.files;
    std::erase_if(files, is_stream);
    std::function<void(const Run&)> write_files;
    if (!files.empty()) {
      write_files = [this, files](const Run& so_far) { write_report_files(report_of(so_far, plan_), files); };
    }
    recorder_ = std::make_unique<Recorder>(std::move(run), destinations.profiles, std::move(write_files));
    if (plan_.resume) {
      earlier_rows_ = rows_held_by_all(destinations.profiles);
    }
    if (on_gpus && launcher_.present) {
      warn_of_idle_gpus();
    }
    if (machine_.oversubscribed) {
      plan_.warnings.emplace_back(
          on_gpus ? "ranks share a GPU, so times will include waiting for it"
                  : "there are more threads than CPUs, so times will include waiting for one");
    }
    if (machine_.device && options_.device.choice == DeviceChoice::automatic) {
      print_note(
          fmt::format(fmt::runtime(on_gpus ? "Using the GPU, {}" : "Using the CPU, {}, as no GPU is visible"),
                      printable(machine_.planned_device.name)));
    }
    for (const std::string& warning : plan_.warnings) {
      print_note(fmt::format("{}: warning: {}", program_, warning));
    }
  }

  /// `srun -N 64` alone starts one task on each node.
  void warn_of_idle_gpus() {
    const std::vector<std::vector<int>> hosts = ranks_by_host(machine_.ranks);
    if (const int64_t installed = installed_gpus(); installed > std::ssize(hosts.front())) {
      plan_.warnings.push_back(
          fmt::format("{} has {} and {}; to use them all: {} {}", machine_.ranks.front().host,
                      counted(installed, "GPU"), counted(std::ssize(hosts.front()), "rank"),
                      srun_for_all_gpus(std::ssize(hosts), installed), benchmark_.command.name));
    }
  }

  void print_closing_notes(int64_t resumed, int64_t passed_over) const {
    const Run& run = recorder_->run();
    if (resumed > 0) {
      print_note(fmt::format("Skipped {} that the profile already holds", counted(resumed, "case")));
    }
    if (passed_over > 0) {
      print_note(fmt::format("{}: warning: the time limit left {} of {} unmeasured", program_, passed_over,
                             counted(std::ssize(plan_.cases), "operation")));
    }
    for (const auto& profile : options_.destinations.profiles) {
      if (!run.measurements.empty() || !run.checks.empty()) {
        print_note(fmt::format("Appended run {} to {}", run.id, profile.string()));
      }
    }
  }

  void conclude(const char* state, int64_t resumed, int64_t passed_over) {
    if (!recorder_) {
      return;
    }
    // The results are printed even if they cannot be stored.
    std::optional<Error> failure;
    try {
      recorder_->finish(state);
    } catch (const Error& error) {
      failure = error;
    }
    const Run& run = recorder_->run();
    // A launcher forwards the two streams apart, and would put a later note in the middle of a row.
    if (launcher_.present && !failure) {
      print_closing_notes(resumed, passed_over);
    }
    // The files come first, since a closed pipe ends the printing.
    const Report report = report_of(run, plan_);
    try {
      write_report_files(resumed > 0 ? report_of(recorder_->run_with_resumed_rows(), plan_) : report,
                         options_.destinations.files);
    } catch (const Error& error) {
      failure = failure.value_or(error);
    }
    deliver(report, {.json_on_standard_output = options_.destinations.json_on_standard_output});
    for (const auto& [file, text_of] : plan_.extra_files) {
      replace_file(file, text_of(run));
    }
    if (failure) {
      throw Error(*failure);
    }
    if (!launcher_.present) {
      print_closing_notes(resumed, passed_over);
    }
    // A verdict has already weighed wrong data and gaps.
    if (run.verdict.empty()) {
      check_results(run, resumed > 0);
    }
    if (plan_.judge) {
      plan_.judge(run);
    }
  }

  const Benchmark& benchmark_;
  const Launcher& launcher_;
  HostGroup& world_;
  std::string program_;
  SharedOptions options_;
  Machine machine_;
  BenchmarkPlan plan_;
  std::unique_ptr<Recorder> recorder_;
  std::map<MeasurementKey, Measurement> earlier_rows_;
};

/// Help needs no MPI. A command line with a mistake is left for the ranks to agree on.
bool answered_without_mpi(const Command& command, const std::vector<std::string>& words,
                          const Launcher& launcher) {
  try {
    const Arguments arguments = parse_arguments(command, words);
    if (launcher.rank != 0) {
      return arguments.has("help") || arguments.has("version");
    }
    if (const auto failure = arguments.has("version") ? try_loading_gpu_libraries() : std::nullopt) {
      print_note("note: " + *failure);
    }
    return answered_help_or_version(command, arguments);
  } catch (const InputError&) {
    return false;
  }
}

/// For starting MPI and meeting the other ranks, which takes seconds even when all is well.
double start_timeout_seconds(const Benchmark& benchmark, const Command& command,
                             const std::vector<std::string>& words) {
  constexpr double least_seconds = 10;
  try {
    const double seconds = read_shared_options(benchmark, parse_arguments(command, words)).timeout_seconds;
    return seconds > 0 ? std::max(seconds, least_seconds) : 0;
  } catch (const InputError&) {
    return benchmark.default_timeout_seconds;
  }
}

ExitStatus launch_and_run(const Benchmark& benchmark, const std::vector<std::string>& words) {
  const Command command = with_shared_options(benchmark);
  const Launcher launcher = detect_launcher();
  if (answered_without_mpi(command, words, launcher)) {
    return ExitStatus::done;
  }
  std::optional<Supervisor> starting;
  if (launcher.present) {
    starting.emplace(split(command.name, ' ').front(), nullptr,
                     start_timeout_seconds(benchmark, command, words), Roster(launcher.rank));
    starting->begin("the start of the job");
  }
  const std::unique_ptr<HostGroup> world = open_world(launcher);
  Launch launch(benchmark, launcher, *world);
  try {
    launch.run(command, words, starting);
    return ExitStatus::done;
  } catch (const AgreedError& error) {
    launch.save_failed_run();
    if (world->rank() == 0 && (world->size() > 1 || launcher.rank == 0)) {
      report_error(launch.program(), error);
    }
    // A launcher may kill rank 0 as soon as another rank has failed. srun would also report the signal that
    // it sends to a rank that is slow to leave, in place of the status.
    std::signal(SIGTERM, SIG_IGN);
    world->barrier();
    return error.status();
  } catch (const std::exception&) {
    const Error error = current_error();
    launch.save_failed_run();
    const std::string where = world->size() > 1 ? fmt::format(" (rank {})", world->rank()) : "";
    world->abort(report_error(launch.program() + where, error));
  }
  return ExitStatus::could_not_finish;
}

}  // namespace

int run_benchmark(const Benchmark& benchmark, const std::vector<std::string>& words) {
  // A closed pipe or a file-size limit must be an error that we can report, after saving.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return run_program(benchmark.command.name, [&] { return launch_and_run(benchmark, words); });
}

}  // namespace plumbline
