#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workload/layout/layout.hpp"

// torchtitan's names for models, schedules and the modules of a pipeline stage.

namespace plumbline::inline frameworks {

/// One of the models that torchtitan builds, as edits of a built-in one.
struct Flavor {
  std::string family;
  std::string name;
  std::string model;
  std::vector<std::string> edits;
  int64_t longest_sequence = 131072;
};

/// Both return null if there is none. The second compares the sizes.
const Flavor* find_flavor(const std::string& family, const std::string& name);
const Flavor* flavor_of(const Architecture& model);

std::string titan_schedule(const UniformLayout& layout);
/// Returns our name for one of PyTorch's, and whether it has several chunks on a rank.
std::optional<std::pair<std::string, bool>> schedule_of_titan(const std::string& name);

/// The modules of each chunk. The head's name has changed between releases.
std::vector<std::vector<std::string>> chunk_modules(const Job& job, const UniformLayout& layout,
                                                    const char* head_name);

}  // namespace plumbline::inline frameworks
