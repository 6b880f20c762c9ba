#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline formats {

struct MetisProfileKey {
  std::string type;
  int64_t tp = 0;
  int64_t batch_size = 0;

  auto operator<=>(const MetisProfileKey&) const = default;
};

/// "DeviceType.A100_tp2_bs4.json".
std::string file_name_of(const MetisProfileKey& key);
/// Nothing if the name is not of that form.
std::optional<MetisProfileKey> metis_profile_key(std::string_view file_name);

/// One micro-batch through every layer. The first layer is the embedding and the last is the head.
struct MetisProfile {
  /// May be empty.
  std::string model_name;
  /// Forward and backward.
  std::vector<double> layer_ms;
  /// On one GPU: weights, gradients, optimizer and activations.
  std::vector<double> layer_memory_mb;
  /// The whole pass less its layers. It may be 0 or negative.
  double sync_ms = 0;
  /// Metis reads these three from one file only, so the others may lack them.
  std::optional<double> optimizer_ms;
  std::optional<double> batch_generator_ms;
  std::vector<double> layer_parameter_bytes;
};

/// Throws InputError.
MetisProfile parse_metis_profile(std::string_view text, const std::string& source);
MetisProfile read_metis_profile(const std::filesystem::path& file);

using NamedMetisProfile = std::pair<const MetisProfileKey, MetisProfile>;

/// Throws InputError unless two profiles of `folder` have the same number of layers.
void check_same_layers(const NamedMetisProfile& first, const NamedMetisProfile& second,
                       const std::string& folder);

}  // namespace plumbline::inline formats
