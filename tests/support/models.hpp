#pragma once

#include "workload/architecture/architecture.hpp"

namespace plumbline {

/// GPT-2's style with every dropout on, small enough for plain loops.
inline Architecture tiny_gpt2() {
  return {.name = "tiny-gpt2",
          .layers = 2,
          .hidden = 24,
          .heads = 4,
          .kv_heads = 4,
          .head_size = 6,
          .mlp_width = 40,
          .vocabulary = 37,
          .max_positions = 16,
          .vocabulary_multiple = 8,
          .embedding_dropout = 0.1F,
          .hidden_dropout = 0.2F,
          .attention_dropout = 0.3F};
}

/// Grouped queries, and heads that do not add up to the hidden size.
inline Architecture tiny_llama() {
  return {.name = "tiny-llama",
          .layers = 2,
          .hidden = 20,
          .heads = 8,
          .kv_heads = 4,
          .head_size = 4,
          .mlp_width = 28,
          .vocabulary = 45,
          .max_positions = 16,
          .vocabulary_multiple = 8,
          .norm = NormKind::rms,
          .activation = ActivationFunction::silu,
          .gated_mlp = true,
          .rotary = true,
          .rope_base = 100,
          .qkv_bias = false,
          .output_bias = false,
          .mlp_bias = false,
          .tied_embeddings = false};
}

/// Gemma's norms, and a sliding window in the second layer.
inline Architecture tiny_gemma() {
  Architecture model = tiny_llama();
  model.activation = ActivationFunction::gelu;
  model.qk_norm = model.post_norms = true;
  model.window = 3;
  model.window_layers = {1};
  return model;
}

/// A parallel residual, and a partly rotated head.
inline Architecture tiny_neox() {
  Architecture model = tiny_gpt2();
  model.rotary = model.parallel_residual = true;
  model.rotary_size = 4;
  return model;
}

/// Experts in both layers, beside a gated shared one.
inline Architecture tiny_qwen_moe() {
  Architecture model = tiny_llama();
  model.qkv_bias = true;
  model.experts = {
      .layers = {0, 1}, .count = 6, .top_k = 2, .width = 12, .shared_width = 8, .shared_gate = true};
  return model;
}

/// Latent attention, and experts after a dense first layer.
inline Architecture tiny_deepseek() {
  Architecture model = tiny_llama();
  model.heads = model.kv_heads = 4;
  model.head_size = 7;
  model.rotary_size = 4;
  model.latent = {.query_rank = 9, .kv_rank = 6, .value_size = 5};
  model.experts = {.layers = {1},
                   .count = 40,
                   .top_k = 3,
                   .width = 8,
                   .shared_width = 8,
                   .score = RouterScore::sigmoid,
                   .normalize = true,
                   .scale = 2.5F};
  return model;
}

}  // namespace plumbline
