#include "core/json/known_keys.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/lists.hpp"
#include "core/text.hpp"

namespace plumbline::inline core {

void refuse_unknown_keys(const Json& object, const std::vector<std::string>& known,
                         const std::string& where) {
  for (const auto& item : object.items()) {
    if (!contains(known, item.key())) {
      throw InputError("{}: \"{:.40}\" is unknown; {}", where, printable(item.key()),
                       suggest_among(item.key(), known));
    }
  }
}

}  // namespace plumbline::inline core
