#pragma once

#include <fmt/core.h>

#include "core/json/json_fields.hpp"
#include "frameworks/config_format.hpp"

namespace plumbline::inline frameworks {

/// A framework's configuration, restated as the planner's own options.
struct ConfigOptions {
  std::string source;
  std::string framework;
  Arguments::Values values;
  /// A name or a folder for --model, and its edits for --set.
  std::optional<std::string> model;
  std::vector<std::string> model_edits;
  /// The samples of one data-parallel rank in a step, or else its micro-batches, if no global batch is given.
  std::optional<int64_t> local_batch;
  int64_t accumulation = 1;
  /// These follow from options that the command line may still change. DeepSpeed divides the batch that it is
  /// given, hybrid sharding has a replica on each node, and Accelerate casts FSDP's trained weights to fp32.
  bool derives_micro_batch = false;
  bool replicates_nodes = false;
  bool is_cast_when_sharded = false;
  /// The file sets no limit on a sample's length.
  bool needs_sequence = false;
  std::vector<std::string> warnings;

  template <typename Value>
  void put(const std::string& option, const Value& value) {
    values[option] = {fmt::format("{}", value)};
  }
  template <typename Value>
  void put(const std::string& option, const std::optional<Value>& value) {
    if (value) {
      put(option, *value);
    }
  }
  void flag_if(bool is_on, const std::string& option) {
    if (is_on) {
      values[option] = {};
    }
  }
  void note(const std::string& text) { warnings.push_back(source + ": " + text); }
};

/// Lets the command line override the options, and fixes what neither gives, so that nothing is searched.
NotedJobRequest to_request(ConfigOptions options, const Arguments& overrides);

/// Reads a count that may be "auto", which leaves it to the trainer.
std::optional<int64_t> count_unless_auto(const JsonFields& fields, const std::string& key);

}  // namespace plumbline::inline frameworks
