#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The Python lists, such as ([0]*3+[1]*58), by which Megatron-LM's flags pick some of the layers.

namespace plumbline::inline frameworks {

/// Returns the layers marked 1, or nothing if the text is not a list with one entry per layer.
std::optional<std::vector<int64_t>> picked_layers(std::string_view pattern, int64_t layers);

/// Writes a short pattern for `picked`, which must be sorted.
std::string layer_pattern(const std::vector<int64_t>& picked, int64_t layers);

}  // namespace plumbline::inline frameworks
