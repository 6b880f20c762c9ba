#pragma once

#include <string>
#include <vector>

#include "formats/cluster_file.hpp"
#include "planner/inputs/problem.hpp"
#include "profile/records.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline planner {

/// Supplies the inputs that a command's options name, and takes its notes and warnings. The command line uses
/// the disk and standard error, and the web page uses a request and its answer.
class CommandInputs {
 public:
  virtual ~CommandInputs() = default;

  /// Reads the job that planner_job_options() describe.
  virtual JobRequest job(const Arguments& arguments) = 0;
  /// Reads the groups of --cluster, which must be given.
  virtual std::vector<GpuGroup> cluster(const Arguments& arguments) = 0;
  /// Reads the runs of --profiles. Without that option, `or_default` reads run.h5 if it exists.
  virtual std::vector<Run> runs(const Arguments& arguments, bool or_default) = 0;

  virtual void note(const std::string& line) = 0;
  virtual void warn(const std::vector<std::string>& warnings) = 0;
};

class LocalInputs : public CommandInputs {
 public:
  JobRequest job(const Arguments& arguments) override;
  std::vector<GpuGroup> cluster(const Arguments& arguments) override;
  std::vector<Run> runs(const Arguments& arguments, bool or_default) override;
  void note(const std::string& line) override;
  void warn(const std::vector<std::string>& warnings) override;
};

/// Returns job_options() with --megatron-args, whose file fixes the whole layout unless options override it.
std::vector<Option> planner_job_options();
/// Whether --config or --megatron-args is given.
bool gives_own_job(const Arguments& arguments);

/// The sentence to append to an error about a job whose GPU count was not given.
std::string guessed_count(int64_t devices);

/// The model that a command uses if it is given none.
Architecture example_model();

Option domain_option();

/// Returns the options that say how much a job may use of a device's memory, and of an NVLink domain.
std::vector<Option> capacity_options();

/// Reads those options into the request. Without --margin, `margin` is zero, as suits a layout that the user
/// gave, and `advised_margin` is the usual one. Throws InputError.
void read_capacity(const Arguments& arguments, PlanRequest& request);

}  // namespace plumbline::inline planner
