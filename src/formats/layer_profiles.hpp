#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "formats/metis_layer_profile.hpp"
#include "profile/records.hpp"

// Per-layer profiles from other planners (Metis and Sailor), and how they are stored in our profiles. A value
// that the source lacks is `not_measured`.

namespace plumbline::inline formats {

/// Sizes are those on one GPU.
struct ProfiledLayer {
  double forward_seconds = not_measured;
  double backward_seconds = not_measured;
  /// This is set if the source does not separate the two passes.
  double forward_backward_seconds = not_measured;
  double parameters = not_measured;
  double parameter_bytes = not_measured;
  /// The elements per sequence that are sent to the next stage, and that are saved for the backward pass.
  double output_elements = not_measured;
  double saved_elements = not_measured;
  /// Weights, gradients, optimizer and one micro-batch's activations.
  double memory_bytes = not_measured;
};

/// One micro-batch through every layer, on a tensor-parallel group inside a node, with its collectives.
struct LayerProfile {
  std::string model;
  std::string device;
  int64_t tp = 1;
  int64_t micro_batch_size = 1;
  std::vector<ProfiledLayer> layers;
  /// The optimizer's step, as the source gives it.
  double update_seconds = not_measured;
  /// The time of the whole pass minus that of its layers.
  double sync_seconds = not_measured;
  double batch_generator_seconds = not_measured;
};

/// A fitted bandwidth curve between two sets of GPUs.
struct LinkCurve {
  bool between_nodes = false;
  std::string from_device;
  int64_t from_count = 0;
  std::string to_device;
  int64_t to_count = 0;
  /// With x = log2(bytes / 1e6), the rate is c2 x^2 + c1 x + c0 in GB/s. It can be negative outside the sizes
  /// that were fitted.
  double c2 = 0;
  double c1 = 0;
  double c0 = 0;
  double max_bytes_per_second = 0;

  bool operator==(const LinkCurve&) const = default;
};

struct LayerProfiles {
  std::vector<LayerProfile> profiles;
  std::vector<LinkCurve> links;
  /// Warnings about two runs that differ widely, keyed by model. Those about links have an empty key.
  std::map<std::string, std::string> conflicts;
};

LayerProfile to_layer_profile(const MetisProfileKey& key, const MetisProfile& profile);

/// One run for each model and device, with the links that touch the device. None has an id, date or source.
std::vector<Run> to_layer_runs(const LayerProfiles& given);

bool is_layer_run(const Run& run);

/// Reads the layer runs among `runs`. If two have the same key, the later one is used. Throws InputError.
LayerProfiles stored_layer_profiles(const std::vector<Run>& runs);

}  // namespace plumbline::inline formats
