#pragma once

#include <algorithm>
#include <string>

namespace plumbline::inline core {

/// `-` and `_` are the same in option names, which are compared in this form.
inline std::string with_hyphens(std::string name) {
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

}  // namespace plumbline::inline core
