#pragma once

#include "frameworks/config/config_options.hpp"

namespace plumbline::inline frameworks {

/// These read the two forms of torchtitan's configuration. `overrides` may give the model, whose layers a
/// pipeline splits. They throw InputError.
ConfigOptions read_titan_toml(const std::string& text, const std::string& source, const Arguments& overrides);
ConfigOptions read_titan_recipe(const std::string& text, const std::string& source,
                                const std::string& function, const Arguments& overrides);

}  // namespace plumbline::inline frameworks
