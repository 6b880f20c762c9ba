#pragma once

#include <functional>
#include <string>
#include <vector>

#include "workload/job_options.hpp"

namespace plumbline::inline workload {

/// Turns the value of --model, and the edits of --set, into a model.
using ModelLoader = std::function<Architecture(const std::string&, const std::vector<std::string>&)>;

/// For a caller whose models do not come from the disk.
JobRequest read_job_request(const Arguments& arguments, const ModelLoader& load);

/// As load_model, for a config that has been read from `file` already.
Architecture model_of_config(std::string_view text, const std::string& file, const std::string& name,
                             const std::vector<std::string>& edits);

}  // namespace plumbline::inline workload
