#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "workload/architecture/architecture.hpp"

namespace plumbline {

/// A transformer's forward pass in fp64, written as the textbook has it and without the blocks'
/// description: no shards, no fusion and no backward pass.
struct PlainModel {
  Architecture model;
  int64_t sequence = 0;
  /// Of the dropout masks.
  uint64_t seed = 0;
  int64_t first_token = 0;
  /// Whole tensors by name. Layer i's names start with "i.".
  std::map<std::string, std::vector<double>> weights;

  /// The sum over tokens.
  double loss(const std::vector<int32_t>& token_ids, const std::vector<int32_t>& labels) const;
};

}  // namespace plumbline
