#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The Python lists, such as ([0]*3+[1]*58), by which Megatron-LM's flags pick some of the layers.

namespace plumbline::inline frameworks {

/// The layers that have a 1. Nothing unless the text is such a list with one entry for each of `layers`.
std::optional<std::vector<int64_t>> picked_layers(std::string_view pattern, int64_t layers);

/// `picked` is in order.
std::string layer_pattern(const std::vector<int64_t>& picked, int64_t layers);

}  // namespace plumbline::inline frameworks
