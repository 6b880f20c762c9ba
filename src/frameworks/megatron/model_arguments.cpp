// The arguments that describe the model, and what they cannot say of it.

#include <fmt/core.h>

#include <cmath>

#include "core/ranges.hpp"
#include "frameworks/megatron/argument_words.hpp"
#include "frameworks/megatron/arguments.hpp"
#include "frameworks/megatron/hybrid_pattern.hpp"
#include "frameworks/megatron/layer_pattern.hpp"
#include "frameworks/megatron/model_parts.hpp"
#include "frameworks/megatron/read_steps.hpp"
#include "workload/architecture/layer_spec.hpp"

namespace plumbline::inline frameworks {
namespace {

bool is_latent(const Architecture& model) { return model.has_latent_attention(); }
bool is_whole(double number) { return number == std::floor(number); }

/// Megatron has one switch for the biases of all linear layers, routers too.
bool has_linear_bias(const Architecture& model) { return model.mlp_bias || model.experts.bias; }

void add_attention(ArgumentWords& words, const Architecture& model) {
  words.option("--num-attention-heads", model.heads);
  words.flag("--group-query-attention", model.kv_heads != model.heads);
  words.option("--num-query-groups", model.kv_heads, model.kv_heads != model.heads);
  words.option("--kv-channels", is_latent(model) ? model.latent.value_size : model.head_size);
  if (is_latent(model)) {
    words.flag("--multi-latent-attention");
    words.option("--q-lora-rank", model.latent.query_rank, model.latent.query_rank > 0);
    words.option("--kv-lora-rank", model.latent.kv_rank);
    words.option("--qk-head-dim", model.head_size - model.rotary_size);
    words.option("--qk-pos-emb-head-dim", model.rotary_size);
    words.option("--v-head-dim", model.latent.value_size);
  }
  const bool is_unweighted = model.qk_norm && model.qk_norm_kind == HeadNormKind::unweighted;
  words.flag(is_unweighted ? "--qk-l2-norm" : "--qk-layernorm", model.qk_norm || is_latent(model));
  words.flag("--attention-output-gate", model.gated_attention);
  words.option("--softmax-type", "learnable", model.attention_sinks);
  if (!model.window_layers.empty()) {
    // Megatron counts the keys before and after the query's own.
    words.option("--window-size", fmt::format("{},0", model.window - 1));
    words.option("--window-attn-skip-freq", layer_pattern(model.window_layers, model.layers),
                 std::ssize(model.window_layers) < model.layers);
  }
}

/// Megatron-LM derives the other sizes of latent attention from these.
void add_compressed_attention(ArgumentWords& words, const Architecture& model) {
  words.option("--num-attention-heads", model.heads);
  words.option("--kv-channels", model.head_size);
  words.flag("--multi-latent-attention");
  words.option("--q-lora-rank", model.latent.query_rank);
  words.option("--v-head-dim", model.head_size);
  words.option("--qk-pos-emb-head-dim", rotary_size(model));
  words.flag("--qk-layernorm");
  words.option("--csa-window-size", model.window);
}

void add_mixer_sizes(ArgumentWords& words, const Architecture& model) {
  for (const MixerLayers& use : model.other_mixers) {
    const MixerFlags* form = flags_of(*use.mixer);
    if (form == nullptr) {
      continue;
    }
    for (const MixerFlags::Size& size : form->sizes) {
      const std::string flag = std::string("--") + size.flag;
      words.option(flag.c_str(), model.optional_size_of(*use.mixer, size.name), !contains(words.all, flag));
    }
  }
}

void add_indexer(ArgumentWords& words, const Architecture& model) {
  const IndexSharing sharing = index_sharing(model).value_or(IndexSharing());
  words.option("--dsa-indexer-topk-freq", sharing.period, sharing.period > 1);
  words.option("--dsa-indexer-skip-topk-offset", sharing.offset, sharing.period > 1);
  // The default holds a score for every pair of tokens.
  words.option("--dsa-kernel-backend", "cudnn");
  // Without a loss of its own, the indexer would not learn. No config gives the weight.
  words.option("--dsa-indexer-loss-coeff", "0.01");
  words.flag("--dsa-indexer-use-sparse-loss");
}

void add_hybrid_layers(ArgumentWords& words, const Architecture& model, const std::string& pattern) {
  // The parser would take a value that starts with a hyphen for a flag.
  if (pattern.starts_with('-')) {
    words.all.push_back("--hybrid-layer-pattern=" + pattern);
  } else {
    words.option("--hybrid-layer-pattern", pattern);
  }
  words.list("--spec", {"megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec"});
  words.flag("--enable-mhc-connections", model.residual_streams > 0);
  words.option("--mhc-num-residual-streams", model.residual_streams, model.residual_streams > 0);
  words.flag("--use-fused-mhc", model.residual_streams > 0);
}

void add_gpt_layers(ArgumentWords& words, const Architecture& model) {
  words.option("--num-layers", model.layers);
  if (const MixerLayers* use = layers_with(model, "delta_net")) {
    // Later releases prefer the name gdn, which 0.19 lacks.
    words.option("--experimental-attention-variant", "gated_delta_net");
    words.option("--linear-attention-freq", layer_pattern(use->layers, model.layers));
  }
  words.option("--experimental-attention-variant", "dsa", has_sparse_attention(model));
}

void add_yarn(ArgumentWords& words, const Architecture& model) {
  const Yarn& yarn = model.yarn;
  words.option("--rotary-scaling-factor", yarn.factor);
  words.option("--mscale", yarn.mscale);
  words.option("--mscale-all-dim", yarn.mscale_all_dim);
  if (has_compressed_attention(model)) {
    words.option("--original-max-position-embeddings", yarn.original_positions);
  } else if (!is_latent(model)) {
    words.option("--yarn-original-max-position-embeddings", yarn.original_positions);
    words.option("--yarn-beta-fast", yarn.beta_fast);
    words.option("--yarn-beta-slow", yarn.beta_slow);
    words.flag("--no-yarn-correction-range-round-to-int", !yarn.truncate);
  }
}

void add_rotary(ArgumentWords& words, const Architecture& model) {
  if (model.has_no_positions()) {
    words.option("--position-embedding-type", "none");
    return;
  }
  const bool has_yarn = model.yarn.factor != 1;
  words.option("--position-embedding-type", has_yarn && !is_latent(model) ? "yarn" : "rope");
  words.option("--no-rope-freq", layer_pattern(model.unrotated_layers, model.layers),
               !model.unrotated_layers.empty());
  words.option("--rotary-base", fmt::format("{:.0f}", model.rope_base));
  if (has_yarn) {
    add_yarn(words, model);
  }
  if (is_latent(model)) {
    words.option("--rope-type", has_yarn ? "yarn" : "rope");
    // Latent attention has a fused RoPE kernel only for YaRN, which release 0.19 refuses beside an indexer.
    words.flag("--no-rope-fusion", !has_yarn || has_sparse_attention(model));
    return;
  }
  if (rotary_size(model) != model.head_size) {
    // Megatron rounds head size x percent down.
    const auto head = static_cast<double>(model.head_size);
    const auto rotated = static_cast<double>(model.rotary_size);
    const double share = rotated / head;
    words.option("--rotary-percent", share * head < rotated ? std::nextafter(share, 1.0) : share);
  }
  words.flag("--use-rope-scaling", model.rope_scaling.factor != 1);
  words.option("--rope-scaling-factor", model.rope_scaling.factor, model.rope_scaling.factor != 1);
  words.option("--rotary-seq-len-interpolation-factor", model.rope_interpolation,
               model.rope_interpolation != 1 && is_whole(model.rope_interpolation));
}

/// A hybrid's pattern places its experts, but Megatron's checks of CUDA graphs still read this list.
std::string expert_layer_pattern(const Architecture& model) {
  const int64_t per_layer = megatron_layers_per_layer(model);
  return layer_pattern(
      transformed(model.experts.layers, [&](int64_t layer) { return per_layer * (layer + 1) - 1; }),
      per_layer * model.layers);
}

const char* score_name(const Experts& experts) {
  if (experts.sqrt_softplus) {
    return "sqrtsoftplus";
  }
  return experts.score == RouterScore::sigmoid ? "sigmoid" : "softmax";
}

void add_experts(ArgumentWords& words, const Architecture& model) {
  const Experts& experts = model.experts;
  words.option("--num-experts", experts.count);
  words.option("--moe-router-topk", experts.top_k);
  words.option("--moe-ffn-hidden-size", experts.width);
  words.option("--moe-shared-expert-intermediate-size", experts.shared_width, experts.shared_width > 0);
  words.flag("--moe-shared-expert-gate", experts.shared_gate && experts.shared_width > 0);
  words.option("--moe-layer-freq", expert_layer_pattern(model), model.has_dense_mlp());
  words.option("--moe-latent-size", experts.latent_size, experts.latent_size > 0);
  words.option("--moe-num-hash-layers", experts.hash_layers, experts.hash_layers > 0);
  words.option("--moe-router-score-function", score_name(experts));
  // A softmax over the chosen experts equals normalising their scores.
  words.flag("--moe-router-pre-softmax", experts.score == RouterScore::softmax && !experts.normalize);
  words.option("--moe-router-topk-scaling-factor", experts.scale, experts.scale != 1);
  const Balancing& balancing = experts.balancing;
  words.option("--moe-router-num-groups", balancing.groups, balancing.groups > 1);
  words.option("--moe-router-group-topk", balancing.top_groups, balancing.groups > 1);
  words.flag("--moe-router-enable-expert-bias", balancing.load_bias);
  words.option("--moe-router-load-balancing-type", "seq_aux_loss", balancing.loss_per_sequence);
  words.option("--moe-aux-loss-coeff", balancing.loss_weight, balancing.loss_weight != 0);
  words.flag("--moe-grouped-gemm");
  // Grouped experts with biases refuse that fusion when they are built, after the arguments have passed.
  words.flag("--no-bias-dropout-fusion", has_linear_bias(model));
  words.flag("--moe-permute-fusion");
}

void add_activation(ArgumentWords& words, const Architecture& model) {
  const bool is_swiglu = model.activation == ActivationFunction::silu && model.gate_limit == 0;
  words.flag(is_swiglu ? "--swiglu" : "--quick-geglu", model.gated_mlp);
  words.option("--glu-linear-offset", 1, model.gate_limit > 0);
  words.option("--activation-func-clamp-value", model.gate_limit, model.gate_limit > 0);
  words.option("--activation-func-clamp-value", model.swiglu_limit, is_swiglu && model.swiglu_limit > 0);
  if (!model.gated_mlp && model.activation == ActivationFunction::squared_relu) {
    words.flag("--squared-relu");
    words.flag("--use-fused-weighted-squared-relu", model.has_experts());
    // That fusion is on by default wherever there are biases, and refuses this activation.
    words.flag("--no-bias-gelu-fusion", has_linear_bias(model));
  }
}

}  // namespace

// Megatron's defaults are GPT-2's, so every departure from that style must be stated.
void add_model(ArgumentWords& words, const Architecture& model, int64_t tp,
               const std::vector<int64_t>& chunk_layers, int64_t mtp_layers) {
  if (needs_hybrid_model(model)) {
    add_hybrid_layers(words, model, hybrid_pattern(model, chunk_layers, mtp_layers));
  } else {
    add_gpt_layers(words, model);
  }
  words.option("--hidden-size", model.hidden);
  words.option("--ffn-hidden-size", model.mlp_width);
  if (has_compressed_attention(model)) {
    add_compressed_attention(words, model);
  } else {
    add_attention(words, model);
  }
  add_mixer_sizes(words, model);
  if (has_sparse_attention(model) || has_compressed_attention(model)) {
    add_indexer(words, model);
  }
  words.option("--max-position-embeddings", model.max_positions);
  words.option("--vocab-size", model.vocabulary);
  words.option("--make-vocab-size-divisible-by", model.vocabulary_multiple);
  // Without this flag the tokenizer sets the size, and many tokenizers are smaller than their model's table.
  words.option("--padded-vocab-size", padded_vocabulary(model, tp));
  add_activation(words, model);
  words.option("--normalization", model.norm == NormKind::rms ? "RMSNorm" : "LayerNorm");
  words.option("--norm-epsilon", model.norm_epsilon);
  words.flag("--apply-layernorm-1p", model.zero_centred_norms);
  if (model.rotary) {
    add_rotary(words, model);
  }
  words.flag("--untie-embeddings-and-output-weights", !model.tied_embeddings);
  words.flag("--disable-bias-linear", !has_linear_bias(model));
  words.flag("--add-qkv-bias", model.qkv_bias && !has_linear_bias(model));
  words.option("--hidden-dropout", model.hidden_dropout);
  words.option("--attention-dropout", model.attention_dropout);
  if (model.has_experts()) {
    add_experts(words, model);
  }
}

Architecture as_megatron_trains(const Architecture& model) {
  // Megatron-LM's scan has a chunk of its own.
  if ((untranslated_settings(model).empty() && layers_with(model, "mamba") == nullptr) ||
      !missing_parts(model).empty()) {
    return model;
  }
  ArgumentWords words;
  add_model(words, model, 1, {model.layers}, 0);
  // This tells the reader whether two letters of a hybrid's pattern are one layer.
  words.option("--recompute-granularity", "full");
  words.option("--recompute-num-layers", megatron_layers_per_layer(model));
  MegatronSettings settings(model.name, MegatronSettings::Origin::script);
  settings.add_words(words.all);
  Architecture trained = read_megatron_model(settings);
  trained.name = model.name;
  trained.vision = model.vision;
  trained.frozen_layers = model.frozen_layers;
  trained.origin = model.origin;
  return trained;
}

std::vector<std::string> untranslated_settings(const Architecture& model) {
  std::vector<std::string> settings = missing_parts(model);
  append_range(settings, model.unmodelled);
  const auto add_if = [&](bool applies, const char* setting) {
    if (applies) {
      settings.emplace_back(setting);
    }
  };
  const bool is_silu = model.activation == ActivationFunction::silu;
  add_if(model.gated_mlp && !is_silu, "hidden_act (Megatron-LM gates only with the quick GELU)");
  add_if(!model.gated_mlp && is_silu, "hidden_act (SiLU without a gate)");
  add_if(model.output_bias != has_linear_bias(model) || (has_linear_bias(model) && !model.qkv_bias),
         "attention_bias (Megatron-LM has one switch for the biases of attention and the MLP)");
  add_if(model.post_norms, "the norms after attention and the MLP");
  constexpr float mamba_epsilon = 1e-5F;
  add_if(layers_with(model, "mamba") != nullptr && model.norm_epsilon != mamba_epsilon,
         "the epsilon of Mamba's norm (Megatron-LM's is 1e-5)");
  add_if(model.parallel_residual, "use_parallel_residual");
  add_if(model.embedding_dropout != model.hidden_dropout, "embd_pdrop");
  add_if(model.rotary && !is_whole(model.rope_base), "the fraction of rope_theta");

  const Yarn& yarn = model.yarn;
  add_if(model.rope_scaling.factor != 1 &&
             model.rope_scaling != RopeScaling{.factor = model.rope_scaling.factor},
         "the frequency range of rope_scaling");
  add_if(!is_whole(model.rope_interpolation) ||
             (is_latent(model) && (model.rope_interpolation != 1 || model.rope_scaling.factor != 1)),
         "rope_scaling");
  if (const Yarn usual; is_latent(model) && yarn.factor != 1) {
    add_if(!has_compressed_attention(model) && yarn.original_positions != usual.original_positions,
           "rope_scaling.original_max_position_embeddings");
    add_if(yarn.beta_fast != usual.beta_fast, "rope_scaling.beta_fast");
    add_if(yarn.beta_slow != usual.beta_slow, "rope_scaling.beta_slow");
    add_if(!yarn.truncate, "rope_scaling.truncate");
  }
  const Experts& experts = model.experts;
  add_if(experts.score == RouterScore::sigmoid && experts.normalize != (experts.top_k > 1), "norm_topk_prob");
  // Only DeepSeek-V2's configs mean the other kind of group.
  add_if(is_latent(model) && experts.balancing.groups > 1 && !experts.balancing.load_bias,
         "topk_method (Megatron-LM scores a group by a sum, not by its best expert)");
  return settings;
}

}  // namespace plumbline::inline frameworks
