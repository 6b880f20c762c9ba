#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "formats/csv_rows.hpp"
#include "formats/layer_profiles.hpp"

namespace plumbline::inline formats {

/// Gathers the profiles of Sailor (Strati et al., SOSP 2025) from tables of layer times, layer sizes and
/// links, given in any order. Both methods throw InputError.
class SailorProfiles {
 public:
  /// Returns false if the text is none of the three tables, in CSV or in Sailor's own JSON.
  bool add_table(std::string_view text, const std::string& file);

  LayerProfiles finish() const;

 private:
  /// The seconds of the forward pass, the backward pass and the update.
  using TimedLayer = std::array<double, 3>;
  /// The parameters, the output's elements and the saved elements.
  using SizedLayer = std::array<int64_t, 3>;

  void add_times(const CsvRow& row);
  void add_sizes(const CsvRow& row);
  void add_link(const CsvRow& row);

  /// By model, device, tp and micro-batch size, and then by layer.
  std::map<std::tuple<std::string, std::string, int64_t, int64_t>, std::map<int64_t, TimedLayer>> times_;
  /// By model, tp and layer.
  std::map<std::tuple<std::string, int64_t, int64_t>, SizedLayer> sizes_;
  std::map<std::tuple<bool, std::string, int64_t, std::string, int64_t>, LinkCurve> links_;
  std::vector<std::string> files_;
};

}  // namespace plumbline::inline formats
