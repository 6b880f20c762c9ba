#pragma once

#include <optional>
#include <vector>

#include "core/cli/report.hpp"
#include "planner/memory/memory.hpp"
#include "planner/mixed/mixed.hpp"

// What --cluster, profiles of several GPU types and layer profiles add to the planner's commands.

namespace plumbline::inline planner {

/// --cluster and --hostfile.
std::vector<Option> cluster_options();
Option time_limit_option();

enum class Question { search, prediction };

/// Answers if the request has several GPU types or layer profiles. Otherwise it returns nothing, and leaves
/// the request aimed at the cluster's one type.
std::optional<ClusterResult> answer_for_cluster(Question question, const Arguments& arguments,
                                                CommandInputs& inputs, PlanRequest& request);

/// Aims the request at all the GPUs of --cluster, each taken to be as small as the smallest.
void apply_cluster(const Arguments& arguments, CommandInputs& inputs, MemoryRequest& request);

}  // namespace plumbline::inline planner
