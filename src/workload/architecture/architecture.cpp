#include "workload/architecture/architecture.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/architecture/layer_spec.hpp"

namespace plumbline::inline workload {

namespace {

// Far above any model, and low enough that a width times a head count cannot overflow.
constexpr int64_t largest_size = int64_t{1} << 28;

/// The lists are binary-searched, and their lengths are used as counts.
void check_layers(const Architecture& model, const std::string& source, std::string_view what,
                  const std::vector<int64_t>& layers) {
  if (!layers.empty() && (layers.front() < 0 || layers.back() >= model.layers ||
                          std::ranges::adjacent_find(layers, std::greater_equal()) != layers.end())) {
    throw InputError("{}: the layers with {} must be from 0 to {}, in order and once each", source, what,
                     model.layers - 1);
  }
}

/// Every list of layers in the model.
std::vector<std::vector<int64_t>*> layer_lists(Architecture& model) {
  std::vector lists{&model.experts.layers,       &model.window_layers,      &model.unrotated_layers,
                    &model.layers_without_mixer, &model.layers_without_mlp, &model.wide_mlp_layers,
                    &model.frozen_layers};
  for (MixerLayers& use : model.other_mixers) {
    lists.push_back(&use.layers);
  }
  return lists;
}

void check_mixer_sizes(const MixerLayers& use, const std::string& source) {
  const Mixer& mixer = *use.mixer;
  for (const std::string& name : mixer.size_names) {
    if (!use.sizes.contains(name) || use.sizes.at(name) < 1 || use.sizes.at(name) > largest_size) {
      throw InputError("{}: the {} of {} must be from 1 to {}", source, name, mixer.name, largest_size);
    }
  }
  for (const auto& [name, size] : use.sizes) {
    if (!contains(mixer.size_names, name) && !contains(mixer.optional_size_names, name)) {
      throw InputError("{}: {} has no size called '{}'; leave it out", source, mixer.name, printable(name));
    }
    if (size < 0 || size > largest_size) {
      throw InputError("{}: the {} of {} must be from 0 to {}", source, name, mixer.name, largest_size);
    }
  }
}

void check_other_mixers(const Architecture& model, const std::string& source) {
  std::vector<int64_t> taken = model.layers_without_mixer;
  for (const MixerLayers& use : model.other_mixers) {
    const Mixer& mixer = *use.mixer;
    if (mixer.is_attention() || std::ranges::count(model.other_mixers, &mixer, &MixerLayers::mixer) > 1) {
      throw InputError("{}: the model already has {}; leave it out of the other mixers", source, mixer.name);
    }
    check_layers(model, source, mixer.name, use.layers);
    append_range(taken, use.layers);
    check_mixer_sizes(use, source);
    if (const auto fault = mixer.find_fault != nullptr ? mixer.find_fault(model) : std::nullopt) {
      throw InputError("{}: {}", source, *fault);
    }
  }
  std::ranges::sort(taken);
  check_layers(model, source, "other mixers", taken);
}

void check_layer_lists(const Architecture& model, const std::string& source) {
  check_layers(model, source, "experts", model.experts.layers);
  check_layers(model, source, "a sliding window", model.window_layers);
  check_layers(model, source, "no rotary positions", model.unrotated_layers);
  check_layers(model, source, "no mixer", model.layers_without_mixer);
  check_layers(model, source, "no MLP", model.layers_without_mlp);
  check_layers(model, source, "a wide MLP", model.wide_mlp_layers);
  for (const int64_t layer : model.layers_without_mlp) {
    if (std::ranges::binary_search(model.layers_without_mixer, layer) ||
        std::ranges::binary_search(model.experts.layers, layer)) {
      throw InputError("{}: layer {} has no MLP, so it needs a mixer and cannot have experts", source, layer);
    }
  }
}

void check_rotary_positions(const Architecture& model, const std::string& source) {
  if (const int64_t size = rotary_size(model);
      model.rotary && !model.has_no_positions() && (size < 2 || size % 2 != 0 || size > model.head_size)) {
    throw InputError("{}: rotary positions need an even part of the head's {} elements, not {}", source,
                     model.head_size, size);
  }
  // Llama 4 gives both frequency factors one value, which leaves no band between them.
  const RopeScaling& scaling = model.rope_scaling;
  if (model.rope_base <= 0 || scaling.factor <= 0 || model.yarn.factor <= 0 ||
      model.rope_interpolation <= 0 || scaling.high_frequency_factor < scaling.low_frequency_factor) {
    throw InputError(
        "{}: the rotary base and factor must be positive, and high_freq_factor not below low_freq_factor",
        source);
  }
}

}  // namespace

const MixerLayers* Architecture::use_of(const Mixer& mixer) const {
  const auto found = std::ranges::find(other_mixers, &mixer, &MixerLayers::mixer);
  return found == other_mixers.end() ? nullptr : &*found;
}

int64_t Architecture::size_of(const Mixer& mixer, const std::string& size_name) const {
  return std::ranges::find(other_mixers, &mixer, &MixerLayers::mixer)->sizes.at(size_name);
}

int64_t Architecture::optional_size_of(const Mixer& mixer, const std::string& size_name) const {
  // An MTP layer's mixer need not be among the model's.
  const MixerLayers* use = use_of(mixer);
  return use != nullptr && use->sizes.contains(size_name) ? use->sizes.at(size_name) : 0;
}

void drop_absent_layers(Architecture& model) {
  for (std::vector<int64_t>* list : layer_lists(model)) {
    std::erase_if(*list, [&](int64_t layer) { return layer >= model.layers; });
  }
}

void check_architecture(const Architecture& model, const std::string& source) {
  const auto check_size = [&](const char* what, int64_t size, int64_t largest) {
    if (size < 1 || size > largest) {
      throw InputError("{}: {} is {}, and must be from 1 to {}", source, what, size, largest);
    }
  };
  check_size("the layer count", model.layers, most_layers);
  check_layer_lists(model, source);
  check_size("the hidden size", model.hidden, largest_size);
  check_size("the head count", model.heads, largest_size);
  check_size("the key/value head count", model.kv_heads, largest_size);
  check_size("the head size", model.head_size, largest_size);
  check_size("the MLP width", model.mlp_width, largest_size);
  check_size("the vocabulary", model.vocabulary, largest_size);
  check_size("the vocabulary's multiple", model.vocabulary_multiple, largest_size);
  check_size("the position count", model.max_positions, largest_size);
  check_size("the count of residual streams", model.residual_streams == 0 ? 1 : model.residual_streams, 64);
  check_size("the width of the experts' rows", model.experts.latent_size == 0 ? 1 : model.experts.latent_size,
             largest_size);
  if (model.layer_embeddings != LayerEmbeddings()) {
    check_size("the width of a layer's embedding", model.layer_embeddings.width, largest_size);
    check_size("the vocabulary of a layer's embedding", model.layer_embeddings.vocabulary, largest_size);
  }
  if (!model.window_layers.empty()) {
    check_size("the sliding window", model.window, largest_size);
  }
  if (model.latent != LatentAttention()) {
    check_size("the key/value rank", model.latent.kv_rank, largest_size);
    check_size("the query rank", model.latent.query_rank == 0 ? 1 : model.latent.query_rank, largest_size);
    check_size("the value size", model.latent.value_size, largest_size);
    check_size("the rotary part of a head", model.rotary_size, model.head_size - 1);
  }
  if (const Experts& experts = model.experts; !experts.layers.empty()) {
    check_size("the expert count", experts.count, 1 << 16);
    check_size("the experts for each token", experts.top_k, experts.count);
    check_size("the experts' width", experts.width, largest_size);
    check_size("the shared expert's width", experts.shared_width == 0 ? 1 : experts.shared_width,
               largest_size);
    check_size("the count of expert groups", experts.balancing.groups, experts.count);
    check_size("the groups for each token", experts.balancing.top_groups, experts.balancing.groups);
  } else {
    check_size("the count of expert groups", experts.balancing.groups, largest_size);
  }
  if (model.heads % model.kv_heads != 0) {
    throw InputError("{}: {} heads cannot share {} key/value heads equally; make one divide the other",
                     source, model.heads, model.kv_heads);
  }
  check_rotary_positions(model, source);
  check_other_mixers(model, source);
  check_vision_tower(model.vision, source);
  for (const float rate : {model.embedding_dropout, model.hidden_dropout, model.attention_dropout}) {
    if (rate < 0 || rate >= 1) {
      throw InputError("{}: a dropout rate of {} is not from 0 to below 1", source, rate);
    }
  }
}

Architecture with_layers(Architecture model, const std::vector<int64_t>& kept) {
  model.layers = std::ssize(kept);
  for (std::vector<int64_t>* list : layer_lists(model)) {
    const std::vector<int64_t> before = std::exchange(*list, {});
    for (int64_t layer = 0; layer < model.layers; ++layer) {
      if (std::ranges::binary_search(before, kept[layer])) {
        list->push_back(layer);
      }
    }
  }
  std::erase_if(model.other_mixers, [](const MixerLayers& use) { return use.layers.empty(); });
  return model;
}

std::vector<std::string> left_out_of_blocks(const Architecture& model) {
  std::vector<std::string> settings = model.unmodelled;
  for (const auto& [applies, setting] :
       {std::pair(model.yarn.factor != 1, "YaRN"),
        std::pair(model.rope_interpolation != 1, "linear rotary scaling"),
        std::pair(model.gate_limit > 0 || model.swiglu_limit > 0, "the activation's clamp"),
        std::pair(model.experts.hash_layers > 0, "routing by token id"),
        std::pair(model.experts.sqrt_softplus, "the router's sqrt(softplus) scores"),
        std::pair(model.attention_sinks, "the arithmetic of attention sinks"),
        std::pair(model.has_experts() && experts_have_bias(model), "adding the router's and experts' biases"),
        std::pair(model.experts.balancing.groups > 1, "group-limited routing")}) {
    if (applies) {
      settings.emplace_back(setting);
    }
  }
  return settings;
}

std::vector<std::string> estimated_with_stand_ins(const Architecture& model) {
  std::vector<std::string> parts;
  for (const MixerLayers& use : model.other_mixers) {
    if (!use.mixer->stand_in.empty() && !contains(parts, std::string(use.mixer->stand_in))) {
      parts.emplace_back(use.mixer->stand_in);
    }
  }
  if (model.residual_streams > 0) {
    parts.emplace_back("hyper-connections");
  }
  if (model.layer_embeddings.width > 0) {
    parts.emplace_back("the layers' own embeddings");
  }
  if (model.vision.has_images()) {
    parts.emplace_back("the vision tower");
  }
  return parts;
}

int64_t rotary_size(const Architecture& model) {
  return model.rotary_size != 0 ? model.rotary_size : model.head_size;
}

bool experts_have_bias(const Architecture& model) { return model.experts.bias || model.mlp_bias; }

double most_routing_imbalance(const Experts& experts, int64_t ep) {
  return static_cast<double>(ep * std::min(experts.top_k, experts.count / ep)) /
         static_cast<double>(experts.top_k);
}

int64_t padded_vocabulary(const Architecture& model, int64_t tp) {
  return round_up(model.vocabulary, model.vocabulary_multiple * tp);
}

std::string summary(const Architecture& model) {
  return fmt::format("{} ({}, hidden {}, {}, vocabulary {})", printable(model.name),
                     counted(model.layers, "layer"), model.hidden, counted(model.heads, "head"),
                     model.vocabulary);
}

}  // namespace plumbline::inline workload
