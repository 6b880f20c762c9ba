#pragma once

#include <string>
#include <vector>

#include "acceptance/standards.hpp"

namespace plumbline {

/// Among an acceptance run's documents: the sizes that it measured at.
constexpr const char* sizes_document_name = "acceptance";

/// From the acceptance runs that passed at these sizes on the same devices, as many to a node. Each rate is
/// the highest that the median of five runs in a row has been, so it follows a lasting gain, but neither a
/// lucky run nor a decline. What depends on the number of nodes comes only from runs of as many. Throws
/// InputError, naming `source`, if there is no such run.
Baseline baseline_rates(const Profile& profile, const std::vector<RankRecord>& ranks,
                        const std::string& sizes, const std::string& source);

/// Keeps what a run was held against, so that the run is no lower a baseline in a file of its own.
void record_baseline(const Baseline& baseline, Run& run);

}  // namespace plumbline
