#pragma once

#include <string>
#include <vector>

#include "harness/session.hpp"
#include "transformer/layer_cases.hpp"

namespace plumbline::inline transformer {

/// A size that is poorly aligned for tensor cores, and the nearest sweep point where it is aligned.
struct Misalignment {
  /// This is "vocabulary", "head size" or "hidden size".
  std::string what;
  int64_t size = 0;
  int64_t good_size = 0;
  int64_t multiple = 0;
  /// How to get the good size.
  std::string change;
  LayerPoint point;
  LayerPoint aligned;
  /// The blocks that it affects.
  std::vector<std::string> blocks;
};

/// For each of the three sizes, finds the first point at which it is misaligned in a chosen block.
std::vector<Misalignment> find_misalignments(const std::vector<LayerPoint>& points,
                                             const BlockChoice& choice);

/// The metric that holds a piece of advice. Its value is the measured speed-up.
constexpr const char* advice_metric = "advice_rate_ratio";

/// Times the affected GEMMs at both sizes, and records the speed-up.
void measure_advice(const Misalignment& found, const DeviceInfo& device, Session& session,
                    const MeasureOptions& options);

}  // namespace plumbline::inline transformer
