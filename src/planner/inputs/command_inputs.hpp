#pragma once

#include <string>
#include <vector>

#include "formats/cluster_file.hpp"
#include "profile/records.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline planner {

/// Where a command finds what its options name, and where its remarks go: the disk and standard error for the
/// command line, a request and its answer for the web page.
class CommandInputs {
 public:
  virtual ~CommandInputs() = default;

  /// That of planner_job_options().
  virtual JobRequest job(const Arguments& arguments) = 0;
  /// That of --cluster, which is given.
  virtual std::vector<GpuGroup> cluster(const Arguments& arguments) = 0;
  /// Those of --profiles; without it, and if `or_default`, those of run.h5 if it is there.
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

}  // namespace plumbline::inline planner
