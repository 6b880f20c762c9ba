#pragma once

#include "metis/model/cost.hpp"

namespace plumbline::inline metis {

/// Looks for what Metis's formulas miss: a tensor-parallel group that spans nodes or types, and a GPU over
/// its memory. Fills in the plan's warnings, and each stage's need and memory per GPU.
void check_soundness(const MetisRanks& ranks, EstimatedMetisPlan& estimated);

}  // namespace plumbline::inline metis
