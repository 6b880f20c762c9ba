#include "workload/architecture/layer_spec.hpp"

#include <algorithm>

#include "core/ranges.hpp"
#include "core/text.hpp"

namespace plumbline::inline workload {
namespace {

const Mixer& attention_of(const Architecture& model) {
  return model.has_latent_attention() ? latent_attention_mixer() : attention_mixer();
}

}  // namespace

bool Mixer::is_attention() const { return this == &attention_mixer() || this == &latent_attention_mixer(); }

std::string Mixer::title() const { return join(split(name, '_'), " "); }

const Mixer& no_mixer() {
  static const Mixer mixer{.name = "none", .has_attention = false};
  return mixer;
}

const Mixer* find_mixer(std::string_view name) {
  const auto found = std::ranges::find(mixers(), name, &Mixer::name);
  return found == mixers().end() ? nullptr : *found;
}

bool has_plain_attention(const Architecture& model) {
  int64_t others = std::ssize(model.layers_without_mixer);
  for (const MixerLayers& use : model.other_mixers) {
    others += std::ssize(use.layers);
  }
  return others < model.layers;
}

std::vector<SplitSize> mixer_sizes_split_by_tp(const Architecture& model, int64_t tp) {
  std::vector<SplitSize> sizes;
  if (has_plain_attention(model)) {
    sizes = attention_of(model).split_by_tp(model, tp);
  }
  for (const MixerLayers& use : model.other_mixers) {
    append_range(sizes, use.mixer->split_by_tp(model, tp));
  }
  return sizes;
}

LayerSpec layer_spec(const Architecture& model, int64_t layer) {
  const auto is_in = [&](const std::vector<int64_t>& layers) {
    return std::ranges::binary_search(layers, layer);
  };
  LayerSpec spec{.mixer = &attention_of(model), .is_frozen = is_in(model.frozen_layers)};
  if (const auto other = std::ranges::find_if(model.other_mixers, is_in, &MixerLayers::layers);
      other != model.other_mixers.end()) {
    spec.mixer = other->mixer;
  } else if (is_in(model.layers_without_mixer)) {
    spec.mixer = &no_mixer();
  }
  if (is_in(model.experts.layers)) {
    spec.feed_forward = FeedForward::experts;
  } else if (is_in(model.layers_without_mlp)) {
    spec.feed_forward = FeedForward::none;
  } else if (is_in(model.wide_mlp_layers)) {
    spec.feed_forward = FeedForward::wide_dense;
  }
  if (spec.mixer->has_attention) {
    spec.window = is_in(model.window_layers) ? model.window : 0;
    spec.is_unrotated = is_in(model.unrotated_layers);
  }
  return spec;
}

LayerSpec mtp_layer_spec(const Architecture& model) {
  LayerSpec spec = layer_spec(model, model.layers - 1);
  spec.mixer = spec.mixer->in_mtp != nullptr ? spec.mixer->in_mtp : spec.mixer;
  const auto attends = [](const LayerSpec& layer) { return layer.has_mixer() && layer.mixer->has_attention; };
  if (spec.has_mixer() && spec.mixer != &mamba_mixer() && spec.feed_forward != FeedForward::none) {
    return spec;
  }
  FeedForward feed_forward = spec.feed_forward;
  for (int64_t layer = model.layers - 2; layer >= 0; --layer) {
    const LayerSpec earlier = layer_spec(model, layer);
    feed_forward = feed_forward == FeedForward::none ? earlier.feed_forward : feed_forward;
    spec = !spec.has_mixer() || (attends(earlier) && !attends(spec)) ? earlier : spec;
  }
  spec.feed_forward = feed_forward;
  return spec;
}

LayerList::LayerList(const Architecture& model) : layers_(model.layers) {
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    const LayerSpec spec = layer_spec(model, layer);
    const size_t kind = layers_[layer].kind = std::ranges::find(kinds_, spec, &Kind::spec) - kinds_.begin();
    if (kind == kinds_.size()) {
      kinds_.push_back({spec});
      counts_before_.emplace_back(layer + 1, 0);
    }
    ++kinds_[kind].count;
    for (size_t each = 0; each < kinds_.size(); ++each) {
      counts_before_[each].push_back(kinds_[each].count);
    }
  }
  for (int64_t layer = model.layers - 1; layer >= 0; --layer) {
    const bool goes_on = layer + 1 < model.layers && kind_of(layer + 1) == kind_of(layer);
    layers_[layer].run_end = goes_on ? run_end(layer + 1) : layer + 1;
  }
}

}  // namespace plumbline::inline workload
