#pragma once

#include <algorithm>
#include <vector>

namespace plumbline::inline core {

template <typename Item, typename Value>
bool contains(const std::vector<Item>& items, const Value& value) {
  return std::find(items.begin(), items.end(), value) != items.end();
}

}  // namespace plumbline::inline core
