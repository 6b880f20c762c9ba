#pragma once

#include "frameworks/config_format.hpp"

namespace plumbline::inline frameworks {

/// torchtitan 0.4, which is configured by a recipe in Python.
const LayerLibrary& torchtitan_layers();
/// torchtitan 0.2, which is configured in TOML. Only it has float8, and checkpoints by operation or by
/// interval.
const LayerLibrary& legacy_torchtitan_layers();
/// It writes the form of the job's library.
const ConfigFormat& torchtitan_config();

}  // namespace plumbline::inline frameworks
