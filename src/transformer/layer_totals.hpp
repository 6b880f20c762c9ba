#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "transformer/layer_cases.hpp"

namespace plumbline::inline transformer {

/// Collects a sweep's rows as they are measured, and computes each point's totals after its last row.
class LayerTotals {
 public:
  /// Registers the totals of a point whose last case has this position in the sweep.
  void expect(size_t last_case, std::vector<LayerTotal> totals) { totals_[last_case] = std::move(totals); }

  /// Takes one case's rows, one for each kind of device. A total with an unmeasured term has no time.
  std::vector<Measurement> after_case(size_t position, const std::vector<Measurement>& rows);

  /// Records each block's share of its layer's time.
  void note_shares(Run& run) const;

 private:
  using RowName = std::tuple<std::string, std::string, std::string, MeasurementKey>;

  Measurement add_up(const LayerTotal& total, size_t device_kind);

  std::map<size_t, std::vector<LayerTotal>> totals_;
  std::vector<std::vector<Measurement>> rows_by_case_;
  std::map<RowName, double> shares_;
};

}  // namespace plumbline::inline transformer
