#pragma once

#include <string>
#include <vector>

#include "planner/inputs/command_inputs.hpp"
#include "web/request_options.hpp"

namespace plumbline::inline web {

/// The profiles that the server was started with.
struct ServedProfiles {
  /// The values of --profiles and --run.
  std::vector<std::string> files;
  std::vector<std::string> run_ids;
  std::vector<Run> runs;
};

/// A request to `planner`, `planner predict` or `planner memory`. Where the command line would name a file,
/// the request holds its contents, so no file is opened.
class JobInputs : public CommandInputs {
 public:
  /// The command and the profiles must outlive it. Throws InputError.
  JobInputs(const Command& command, Json body, const ServedProfiles& profiles);

  RequestOptions& options() { return options_; }
  /// Adds `command` and `warnings`.
  void annotate(Json& answer) const;

  JobRequest job(const Arguments& arguments) override;
  std::vector<GpuGroup> cluster(const Arguments& arguments) override;
  std::vector<Run> runs(const Arguments& arguments, bool or_default) override;
  void note(const std::string& line) override;
  void warn(const std::vector<std::string>& warnings) override;

 private:
  const ServedProfiles& profiles_;
  std::optional<std::string> config_;
  std::optional<std::string> cluster_;
  bool uses_profiles_;
  RequestOptions options_;
  std::vector<std::string> warnings_;
};

/// Returns a built-in model's config.json. Throws InputError for an unknown name.
std::string builtin_config(const std::string& name);

}  // namespace plumbline::inline web
