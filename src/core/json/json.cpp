#include "core/json/json.hpp"

#include <nlohmann/json.hpp>

namespace plumbline::inline core {

std::string json_text(const Json& document) {
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json json_rows(const std::vector<Table>& tables) {
  const auto to_json = []<typename Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, std::monostate>) {
      return Json();
    } else {
      return Json(value);
    }
  };
  Json rows = Json::array();
  for (const Table& table : tables) {
    for (const auto& row : table.rows) {
      Json& object = rows.emplace_back(Json::object());
      for (size_t index = 0; index < table.columns.size(); ++index) {
        if (!table.columns[index].key.empty()) {
          object[table.columns[index].key] = std::visit(to_json, row.at(index));
        }
      }
    }
  }
  return rows;
}

}  // namespace plumbline::inline core
