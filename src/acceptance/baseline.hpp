#pragma once

#include <string>
#include <vector>

#include "acceptance/standards.hpp"

namespace plumbline::inline acceptance {

/// The name of the document that holds the sizes at which an acceptance run measured.
constexpr const char* sizes_document_name = "acceptance";

/// Takes reference rates from the passing acceptance runs with the same sizes, devices and ranks per node. A
/// reference is the highest median of five consecutive runs, so it follows a lasting gain but not a lucky run
/// or a decline. Rates that depend on the job's size come only from runs of the same size. Throws InputError,
/// naming `source`, if no run qualifies.
Baseline baseline_rates(const Profile& profile, const std::vector<RankRecord>& ranks,
                        const std::string& sizes, const std::string& source);

/// Stores the baseline in the run, so that using this run alone as a later baseline does not lower it.
void record_baseline(const Baseline& baseline, Run& run);

}  // namespace plumbline::inline acceptance
