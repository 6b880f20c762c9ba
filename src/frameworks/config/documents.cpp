#include "frameworks/config/documents.hpp"

#include <toml++/toml.h>
#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "core/error.hpp"
#include "core/text.hpp"

namespace plumbline::inline frameworks {
namespace {

/// Aliases let a small file stand for a vast tree, or an endless one.
class YamlConverter {
 public:
  explicit YamlConverter(const std::string& source) : source_(source) {}

  Json converted(const YAML::Node& node, int depth) {
    constexpr int deepest = 64;
    if (--nodes_left_ < 0 || depth > deepest) {
      throw InputError("{} is too large or too deep for a training configuration; check its aliases",
                       source_);
    }
    if (node.IsSequence()) {
      Json items = Json::array();
      for (const YAML::Node& item : node) {
        items.push_back(converted(item, depth + 1));
      }
      return items;
    }
    return node.IsMap() ? object_of(node, depth) : node.IsScalar() ? scalar_of(node) : Json();
  }

 private:
  Json object_of(const YAML::Node& node, int depth) {
    Json merged = Json::object();
    Json own = Json::object();
    for (const auto& entry : node) {
      const Json value = converted(entry.second, depth + 1);
      if (entry.first.Scalar() != "<<") {
        own[entry.first.Scalar()] = value;
      } else if (value.is_object()) {
        merged.update(value);
      }
    }
    merged.update(own);
    return merged;
  }

  static Json scalar_of(const YAML::Node& node) {
    const std::string& text = node.Scalar();
    // A quoted scalar has this tag.
    if (node.Tag() == "!") {
      return text;
    }
    if (bool flag = false; text.size() > 1 && YAML::convert<bool>::decode(node, flag)) {
      return flag;
    }
    std::string digits = text;
    std::erase(digits, '_');
    if (const auto integer = to_integer(digits)) {
      return *integer;
    }
    const auto number = to_number(digits);
    return number ? Json(*number) : Json(text);
  }

  const std::string& source_;
  int64_t nodes_left_ = 100'000;
};

std::string yaml_lines(const Json& object, size_t indent) {
  std::string text;
  for (const auto& entry : object.items()) {
    const Json& value = entry.value();
    text += fmt::format("{:{}}{}:{}", "", indent, entry.key(),
                        value.is_object()
                            ? "\n" + yaml_lines(value, indent + 2)
                            : " " + value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
  }
  return text;
}

}  // namespace

Json parse_yaml(const std::string& text, const std::string& source) {
  try {
    return YamlConverter(source).converted(YAML::Load(text), 0);
  } catch (const YAML::Exception& error) {
    throw InputError("{}, line {}: this is not valid YAML ({}); correct it", source, error.mark.line + 1,
                     printable(error.msg));
  }
}

Json parse_toml(const std::string& text, const std::string& source) {
  try {
    const toml::table table = toml::parse(text);
    std::ostringstream json;
    json << toml::json_formatter(table);
    return parse_json(json.str(), source);
  } catch (const toml::parse_error& error) {
    throw InputError("{}, line {}: this is not valid TOML ({}); correct it", source,
                     error.source().begin.line, printable(error.description()));
  }
}

std::string yaml_text(const Json& object) { return yaml_lines(object, 0); }

}  // namespace plumbline::inline frameworks
