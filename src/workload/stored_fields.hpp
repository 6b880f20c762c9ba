#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <type_traits>

#include "core/error.hpp"
#include "core/json/json.hpp"
#include "workload/architecture/layer_spec.hpp"

// A run's job and a plan file share these fields. Each field is listed once for both writing and reading, and
// its name is part of the file formats.

namespace plumbline::inline workload {

NLOHMANN_JSON_SERIALIZE_ENUM(NormKind, {{NormKind::layer, "layer"}, {NormKind::rms, "rms"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RouterScore,
                             {{RouterScore::softmax, "softmax"}, {RouterScore::sigmoid, "sigmoid"}})
NLOHMANN_JSON_SERIALIZE_ENUM(ActivationFunction, {{ActivationFunction::gelu, "gelu"},
                                                  {ActivationFunction::silu, "silu"},
                                                  {ActivationFunction::squared_relu, "squared_relu"}})
NLOHMANN_JSON_SERIALIZE_ENUM(HeadNormKind, {{HeadNormKind::each_head, "each_head"},
                                            {HeadNormKind::across_heads, "across_heads"},
                                            {HeadNormKind::unweighted, "unweighted"}})
NLOHMANN_JSON_SERIALIZE_ENUM(TowerStyle, {{TowerStyle::qwen2, "qwen2"},
                                          {TowerStyle::qwen2_5, "qwen2_5"},
                                          {TowerStyle::qwen3, "qwen3"},
                                          {TowerStyle::gemma3, "gemma3"},
                                          {TowerStyle::gemma4, "gemma4"}})

inline void to_json(Json& json, const MixerLayers& use) {
  json = {{"layers", use.layers}, {"name", use.mixer->name}, {"sizes", use.sizes}};
}

/// An unknown name reads as attention, which FieldReader refuses because it is not written back the same.
inline void from_json(const Json& json, MixerLayers& use) {
  const Mixer* mixer = find_mixer(json.at("name").get<std::string>());
  use.mixer = mixer != nullptr ? mixer : &attention_mixer();
  json.at("layers").get_to(use.layers);
  json.at("sizes").get_to(use.sizes);
}

/// Puts fields under `prefix` in a document.
struct FieldWriter {
  Json& document;
  std::string prefix;

  template <typename Field>
  void operator()(const char* path, const Field& field) const {
    document[Json::json_pointer(prefix + path)] = field;
  }
};

/// Reads fields from under `prefix`. Throws an InputError that names `source` and ends with `remedy`.
struct FieldReader {
  const Json& document;
  std::string prefix;
  std::string source;
  const char* remedy;
  /// If this is false, an absent field keeps its value.
  bool needs_all = false;

  template <typename Field>
  void operator()(const char* path, Field& field) const {
    const Json::json_pointer pointer(prefix + path);
    if (!document.contains(pointer)) {
      if (needs_all) {
        throw InputError("{}: {}{} is missing; {}", source, prefix, path, remedy);
      }
      return;
    }
    try {
      field = document.at(pointer).get<Field>();
      // An unknown word reads as an enumeration's first value, and a fraction as a whole number.
      if (std::is_floating_point_v<Field> || Json(field) == document.at(pointer)) {
        return;
      }
    } catch (const Json::exception&) {
      field = {};
    }
    throw InputError("{}: {}{} has a value that this release cannot read; {}", source, prefix, path, remedy);
  }
};

/// For a field that earlier files lack. It is written and fingerprinted only if it is not empty or zero.
template <typename Visit, typename Field>
void visit_optional(const Visit& visit, const char* path, Field& field) {
  if constexpr (std::is_same_v<Visit, FieldReader>) {
    FieldReader lenient = visit;
    lenient.needs_all = false;
    lenient(path, field);
  } else if (field != Field()) {
    visit(path, field);
  }
}

template <typename Tower, typename Visit>
void for_each_tower_field(Tower& tower, const Visit& visit) {
  visit_optional(visit, "/vision/layers", tower.layers);
  visit_optional(visit, "/vision/obstacle", tower.obstacle);
  visit_optional(visit, "/vision/style", tower.style);
  visit_optional(visit, "/vision/hidden", tower.hidden);
  visit_optional(visit, "/vision/heads", tower.heads);
  visit_optional(visit, "/vision/kv_heads", tower.kv_heads);
  visit_optional(visit, "/vision/head_size", tower.head_size);
  visit_optional(visit, "/vision/mlp_width", tower.mlp_width);
  visit_optional(visit, "/vision/output_width", tower.output_width);
  visit_optional(visit, "/vision/patch_side", tower.patch_side);
  visit_optional(visit, "/vision/patch_values", tower.patch_values);
  visit_optional(visit, "/vision/positions", tower.positions);
  visit_optional(visit, "/vision/merged_side", tower.merged_side);
  visit_optional(visit, "/vision/fixed_patches", tower.fixed_patches);
  visit_optional(visit, "/vision/fixed_tokens", tower.fixed_tokens);
  visit_optional(visit, "/vision/window_side", tower.window_side);
  visit_optional(visit, "/vision/full_layers", tower.full_layers);
  visit_optional(visit, "/vision/deepstack_layers", tower.deepstack_layers);
  visit_optional(visit, "/vision/has_pooling_head", tower.has_pooling_head);
  visit_optional(visit, "/vision/images/count", tower.images.count);
  visit_optional(visit, "/vision/images/width", tower.images.width);
  visit_optional(visit, "/vision/images/height", tower.images.height);
  visit_optional(visit, "/vision/is_frozen", tower.is_frozen);
}

template <typename Model, typename Visit>
void for_each_optional_model_field(Model& model, const Visit& visit) {
  for_each_tower_field(model.vision, visit);
  visit_optional(visit, "/other_mixers", model.other_mixers);
  visit_optional(visit, "/unrotated_layers", model.unrotated_layers);
  visit_optional(visit, "/qk_norm_kind", model.qk_norm_kind);
  visit_optional(visit, "/gated_attention", model.gated_attention);
  visit_optional(visit, "/lacks_pre_norms", model.lacks_pre_norms);
  visit_optional(visit, "/window_is_chunk", model.window_is_chunk);
  visit_optional(visit, "/layers_without_mixer", model.layers_without_mixer);
  visit_optional(visit, "/layers_without_mlp", model.layers_without_mlp);
  visit_optional(visit, "/wide_mlp_layers", model.wide_mlp_layers);
  visit_optional(visit, "/layer_embeddings/width", model.layer_embeddings.width);
  visit_optional(visit, "/layer_embeddings/vocabulary", model.layer_embeddings.vocabulary);
  visit_optional(visit, "/residual_streams", model.residual_streams);
  visit_optional(visit, "/experts/latent_size", model.experts.latent_size);
  visit_optional(visit, "/experts/beside_dense_mlp", model.experts.beside_dense_mlp);
  visit_optional(visit, "/experts/hash_layers", model.experts.hash_layers);
  visit_optional(visit, "/experts/sqrt_softplus", model.experts.sqrt_softplus);
  visit_optional(visit, "/swiglu_limit", model.swiglu_limit);
  visit_optional(visit, "/frozen_layers", model.frozen_layers);
}

template <typename Model, typename Visit>
void for_each_model_field(Model& model, const Visit& visit) {
  visit("/name", model.name);
  visit("/layers", model.layers);
  visit("/hidden", model.hidden);
  visit("/heads", model.heads);
  visit("/kv_heads", model.kv_heads);
  visit("/head_size", model.head_size);
  visit("/mlp_width", model.mlp_width);
  visit("/vocabulary", model.vocabulary);
  visit("/max_positions", model.max_positions);
  visit("/vocabulary_multiple", model.vocabulary_multiple);
  visit("/norm", model.norm);
  visit("/norm_epsilon", model.norm_epsilon);
  visit("/activation", model.activation);
  visit("/gated_mlp", model.gated_mlp);
  visit("/gate_limit", model.gate_limit);
  visit("/rotary", model.rotary);
  visit("/rope_base", model.rope_base);
  visit("/rope_scaling/factor", model.rope_scaling.factor);
  visit("/rope_scaling/low_frequency_factor", model.rope_scaling.low_frequency_factor);
  visit("/rope_scaling/high_frequency_factor", model.rope_scaling.high_frequency_factor);
  visit("/rope_scaling/original_positions", model.rope_scaling.original_positions);
  visit("/yarn/factor", model.yarn.factor);
  visit("/yarn/original_positions", model.yarn.original_positions);
  visit("/yarn/beta_fast", model.yarn.beta_fast);
  visit("/yarn/beta_slow", model.yarn.beta_slow);
  visit("/yarn/mscale", model.yarn.mscale);
  visit("/yarn/mscale_all_dim", model.yarn.mscale_all_dim);
  visit("/yarn/truncate", model.yarn.truncate);
  visit("/rope_interpolation", model.rope_interpolation);
  visit("/rotary_size", model.rotary_size);
  visit("/qk_norm", model.qk_norm);
  visit("/attention_sinks", model.attention_sinks);
  visit("/post_norms", model.post_norms);
  visit("/parallel_residual", model.parallel_residual);
  visit("/window", model.window);
  visit("/window_layers", model.window_layers);
  visit("/latent/query_rank", model.latent.query_rank);
  visit("/latent/kv_rank", model.latent.kv_rank);
  visit("/latent/value_size", model.latent.value_size);
  visit("/experts/layers", model.experts.layers);
  visit("/experts/count", model.experts.count);
  visit("/experts/top_k", model.experts.top_k);
  visit("/experts/width", model.experts.width);
  visit("/experts/shared_width", model.experts.shared_width);
  visit("/experts/shared_gate", model.experts.shared_gate);
  visit("/experts/score", model.experts.score);
  visit("/experts/normalize", model.experts.normalize);
  visit("/experts/scale", model.experts.scale);
  visit("/experts/balancing/groups", model.experts.balancing.groups);
  visit("/experts/balancing/top_groups", model.experts.balancing.top_groups);
  visit("/experts/balancing/load_bias", model.experts.balancing.load_bias);
  visit("/experts/balancing/loss_weight", model.experts.balancing.loss_weight);
  visit("/experts/balancing/loss_per_sequence", model.experts.balancing.loss_per_sequence);
  visit("/experts/bias", model.experts.bias);
  visit("/qkv_bias", model.qkv_bias);
  visit("/output_bias", model.output_bias);
  visit("/mlp_bias", model.mlp_bias);
  visit("/tied_embeddings", model.tied_embeddings);
  visit("/embedding_dropout", model.embedding_dropout);
  visit("/hidden_dropout", model.hidden_dropout);
  visit("/attention_dropout", model.attention_dropout);
  visit("/unmodelled", model.unmodelled);
  for_each_optional_model_field(model, visit);
}

}  // namespace plumbline::inline workload
