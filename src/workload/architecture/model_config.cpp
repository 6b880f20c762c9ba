#include "workload/architecture/model_config.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/files/files.hpp"
#include "core/files/input_text.hpp"
#include "core/json/json.hpp"
#include "core/json/json_fields.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "workload/architecture/builtin_models.hpp"
#include "workload/architecture/config_edits.hpp"
#include "workload/architecture/config_keys.hpp"
#include "workload/architecture/model_families.hpp"
#include "workload/architecture/vision_config.hpp"

namespace plumbline::inline workload {
namespace {

const ModelFamily& family_of(const JsonFields& config) {
  const std::string model_type = lower_case(config.text("model_type").value_or(""));
  const std::string class_name = config.text("architectures").value_or("");
  std::vector<std::string> known;
  for (const ModelFamily& family : model_families()) {
    if (family.model_type == model_type) {
      return family;
    }
    known.emplace_back(family.model_type);
  }
  for (const ModelFamily& family : model_families()) {
    if (lower_case(family.class_name) == lower_case(class_name)) {
      return family;
    }
  }
  if (model_type.empty() && class_name.empty()) {
    throw InputError("{} has no \"model_type\"; give the model's config.json", config.source());
  }
  throw InputError("{}: the model family '{}' is not supported; the supported ones are {}", config.source(),
                   model_type.empty() ? class_name : model_type, join(known, ", "));
}

/// Hybrid and sparse-attention models carry a plainer family's keys, and sometimes its class name. A key
/// that marks such layers is refused unless the family's row names it.
void refuse_other_layers(const JsonFields& config, const ModelFamily& family) {
  if (!family.is_hybrid) {
    for (const std::string& kind : config.list("layer_types").value_or(std::vector<std::string>())) {
      known_layer_kind(config, kind, {"full_attention", "sliding_attention"});
    }
  }
  const auto is_own = [&](const std::string& key) {
    return family.defaults.find('"' + key + '"') != npos || family.aliases.find('"' + key + '"') != npos;
  };
  for (const char* key :
       {"linear_attn_config", "block_configs", "attn_layer_period", "hybrid_override_pattern",
        "layers_block_type", "full_attention_interval", "index_topk", "per_layer_config"}) {
    if (const std::string value = config.written(key); !value.empty() && value != "{}" && !is_own(key)) {
      throw InputError("{}: \"{}\" describes layers that are not supported in the family {}", config.source(),
                       key, family.model_type);
    }
  }
}

void refuse_other_values(const Json& document, const JsonFields& config, const ModelFamily& family) {
  const Json fixed = Json::parse(family.fixed_keys);
  for (const auto& item : fixed.items()) {
    const std::string& key = item.key();
    const auto differs = [&](const Json& value) {
      const std::string text =
          value.is_string() ? lower_case(trimmed(value.get<std::string>())) : value.dump();
      return !value.is_null() && value != item.value() && item.value() != text && item.value().dump() != text;
    };
    const Json given = document.value(key, Json());
    if (given.is_array() ? std::any_of(given.begin(), given.end(), differs) : differs(given)) {
      throw InputError("{}: \"{}\" is {:.40}, which is not supported in the family {}; only {} is",
                       config.source(), key, config.written(key), family.model_type, item.value().dump());
    }
  }
}

Json with_defaults(const Json& document, const ModelFamily& family) {
  const auto gives = [&](const std::string& key) {
    return document.contains(key) && !document[key].is_null();
  };
  Json whole = Json::parse(family.defaults);
  // This is the older name of the rotary settings.
  if (gives("rope_scaling")) {
    whole.erase("rope_parameters");
  }
  whole.update(document);
  const Json aliases = Json::parse(family.aliases);
  for (const auto& alias : aliases.items()) {
    if (const std::string key = alias.value(); gives(alias.key()) && !gives(key)) {
      whole[key] = document[alias.key()];
    }
  }
  return whole;
}

Architecture read_language_model(const Json& document, const std::string& source) {
  const JsonFields config(document, source);
  const ModelFamily& family = family_of(config);
  refuse_other_layers(config, family);
  refuse_other_values(document, config, family);
  const Json whole = with_defaults(document, family);
  Architecture model = family.read(JsonFields(whole, source));
  model.origin.model_type = family.model_type;
  return model;
}

std::string usual_text_type(const std::string& outer_type) {
  if (outer_type == "mistral3") {
    return "mistral";
  }
  return outer_type == "kimi_k25" ? "deepseek_v3" : outer_type + "_text";
}

/// transformers saves a nested config without the keys that have their defaults.
Architecture read_nested_model(const Json& outer, const std::string& source) {
  const JsonFields config(outer, source);
  Json given = outer["text_config"];
  if (!given.contains("model_type") && !given.contains("architectures")) {
    given["model_type"] = usual_text_type(config.text("model_type").value_or(""));
  }
  // transformers saves this family's inner switch as true, and obeys the outer one.
  const bool outer_decides = config.text("model_type") == "qwen3_vl_moe";
  if (const auto tied = config.flag("tie_word_embeddings");
      tied && (outer_decides || given["tie_word_embeddings"].is_null())) {
    given["tie_word_embeddings"] = *tied;
  }
  const std::string nested_source = source + " (\"text_config\")";
  Json language = Json::parse(family_of(JsonFields(given, nested_source)).nested_defaults);
  language.update(given);
  return read_language_model(language, nested_source);
}

}  // namespace

Architecture parse_model_config(std::string_view text, const std::string& source,
                                const std::vector<std::string>& edits) {
  const Json document = parse_python_settings(text, source);
  const bool is_nested = JsonFields(document, source).object("text_config").has_value();
  const std::string edited_source = edits.empty() ? source : source + " after --set";
  return read_edited_config(document, edits, [&](const Json& config) {
    Architecture model = is_nested && config["text_config"].is_object()
                             ? read_nested_model(config, edited_source)
                             : read_language_model(config, edited_source);
    check_architecture(model, edited_source);
    model.vision = read_vision_tower(config, model.hidden);
    return model;
  });
}

Architecture model_of_config(std::string_view text, const std::string& file, const std::string& name,
                             const std::vector<std::string>& edits) {
  Architecture model = parse_model_config(text, file, edits);
  model.name = edits.empty() ? name : fmt::format("{} with {}", name, join(edits, ", "));
  return model;
}

Architecture load_model(const std::string& name_or_path, const std::vector<std::string>& edits) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  fs::path file = name_or_path;
  if (fs::is_directory(file, ignored)) {
    file /= "config.json";
  }
  if (!fs::exists(file, ignored)) {
    if (const auto builtin = builtin_model(name_or_path)) {
      Architecture model = model_of_config(builtin->config, builtin->name, builtin->name, edits);
      model.origin.location = edits.empty() && name_or_path.find('/') != npos ? name_or_path : "";
      return model;
    }
    if (file == name_or_path && file.extension() != ".json") {
      const auto nearest = nearest_name(lower_case(file.filename().string()), builtin_model_names());
      throw InputError(
          "--model '{}' is neither a file nor a built-in name; {}`planner models` lists those. "
          "Nothing is downloaded, so for another model give the path of its config.json",
          name_or_path, nearest ? fmt::format("did you mean {}? ", *nearest) : "");
    }
  }
  const fs::path whole = fs::absolute(file, ignored).lexically_normal();
  const bool has_folder = whole.filename() == "config.json";
  Architecture model = model_of_config(read_text_file(file, 16 * mebibyte), file.string(),
                                       has_folder ? whole.parent_path().filename() : whole.stem(), edits);
  model.origin.location = has_folder && edits.empty() ? whole.parent_path() : "";
  return model;
}

}  // namespace plumbline::inline workload
