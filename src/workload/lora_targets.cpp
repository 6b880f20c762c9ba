#include "workload/lora_targets.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/architecture/layer_spec.hpp"
#include "workload/engine.hpp"

namespace plumbline::inline workload {
namespace {

using Targets = std::vector<LoraTarget>;

bool is_family(const Architecture& model, std::string_view families) {
  return contains(split(families, ' '), model.origin.model_type);
}

/// PEFT refuses `all-linear` for these, since their fused kernel reads the output projection's weight itself.
bool has_untouchable_output(const Architecture& model) {
  return is_family(model, "nemotron_h falcon_h1 mamba2");
}

Targets attention_targets(const Architecture& model) {
  using enum Projection;
  if (is_family(model, "phi3")) {
    return {{"qkv_proj", {qkv}}, {"o_proj", {output}}};
  }
  if (is_family(model, "deepseek_v4")) {
    return {
        {"q_a_proj", {query_down}}, {"q_b_proj", {query_up}}, {"kv_proj", {kv_down}}, {"o_b_proj", {output}}};
  }
  if (!model.has_latent_attention()) {
    return {{"q_proj", {query}}, {"k_proj", {key}}, {"v_proj", {value}}, {"o_proj", {output}}};
  }
  Targets targets = model.latent.query_rank > 0
                        ? Targets{{"q_a_proj", {query_down}}, {"q_b_proj", {query_up}}}
                        : Targets{{"q_proj", {query_up}}};
  append_range(targets,
               Targets{{"kv_a_proj_with_mqa", {kv_down}}, {"kv_b_proj", {kv_up}}, {"o_proj", {output}}});
  return targets;
}

Targets recurrent_targets(const Architecture& model) {
  using enum Projection;
  if (model.use_of(delta_net_mixer()) != nullptr) {
    return is_family(model, "qwen3_next") ? Targets{{"in_proj_qkvz", {delta_qkvz}},
                                                    {"in_proj_ba", {delta_ba}},
                                                    {"out_proj", {mixer_out}}}
                                          : Targets{{"in_proj_qkv", {delta_qkv}},
                                                    {"in_proj_z", {delta_z}},
                                                    {"in_proj_b", {delta_b}},
                                                    {"in_proj_a", {delta_a}},
                                                    {"out_proj", {mixer_out}}};
  }
  if (model.use_of(mamba_mixer()) == nullptr && model.use_of(mamba_and_attention_mixer()) == nullptr) {
    return {};
  }
  Targets targets{{"in_proj", {mixer_in}}, {"out_proj", {mixer_out}}};
  targets.resize(has_untouchable_output(model) ? 1 : 2);
  return targets;
}

/// Transformers keeps a layer's experts in two tensors, which are not linear layers. PEFT reaches them, and
/// the router, only in the families whose experts once were.
Targets mlp_targets(const Architecture& model) {
  using enum Projection;
  if (is_family(model, "phi3 glm glm4")) {
    return {{"gate_up_proj", {gate_up}}, {"down_proj", {down}}};
  }
  if (is_family(model, "granitemoeshared granitemoehybrid")) {
    return {{"input_linear", {gate_up}}, {"output_linear", {down}}};
  }
  if (is_family(model, "mixtral minimax_m2")) {
    return {{"w1", {expert_gate_and_up}},
            {"w3", {expert_gate_and_up}},
            {"w2", {expert_down}},
            {"gate", {router}}};
  }
  Targets targets{{"up_proj", {up}}, {"down_proj", {down}}};
  if (model.gated_mlp) {
    targets.insert(targets.begin(), {"gate_proj", {gate}});
  }
  if (model.has_experts() &&
      is_family(model,
                "qwen2_moe qwen3_moe qwen3_next olmoe glm4_moe glm4_moe_lite glm_moe_dsa "
                "deepseek_v2 deepseek_v3 deepseek_v32 kimi_k2")) {
    for (LoraTarget& target : targets) {
      target.projections.add({target.projections.has(down) ? expert_down : expert_gate_and_up});
    }
    targets.push_back({"gate", {router}});
  } else if (is_family(model, "llama4_text")) {
    targets.push_back({"router", {router}});
  } else if (model.experts.beside_dense_mlp) {
    targets.push_back({"proj", {router}});
  }
  if (model.experts.shared_gate) {
    targets.push_back({"shared_expert_gate", {shared_gate}});
  }
  return targets;
}

Targets targets_of(const Job& job) {
  using enum Projection;
  if (const Engine* engine = job.library->engine) {
    return engine->lora_targets(job.model);
  }
  // Megatron Bridge's names, for one adapter on each of its fused layers.
  Targets targets = peft_targets(job.model);
  append_range(targets, Targets{{"linear_qkv", {qkv}, false},
                                {"linear_proj", {output}, false},
                                {"linear_fc1", {gate_up, expert_gate_up}, false},
                                {"linear_fc2", {down, expert_down}, false}});
  return targets;
}

void check_experts_whole(const Targets& targets, const std::vector<std::string>& names) {
  std::vector<std::string> halves;
  for (const LoraTarget& target : targets) {
    if (target.projections.has(Projection::expert_gate_and_up)) {
      halves.push_back(target.name);
    }
  }
  if (halves.size() == 2 && contains(names, halves[0]) != contains(names, halves[1])) {
    throw InputError(
        "the experts' {} are one tensor, which PEFT adapts only whole; give --lora-targets both or neither",
        join(halves, " and "))
        .about({"lora-targets"});
  }
}

}  // namespace

Targets peft_targets(const Architecture& model) {
  using enum Projection;
  if (is_family(model, "gpt2")) {
    return {{"c_attn", {qkv}}, {"c_proj", {output, down}}, {"c_fc", {up}}};
  }
  if (is_family(model, "gpt_neox")) {
    return {
        {"query_key_value", {qkv}}, {"dense", {output}}, {"dense_h_to_4h", {up}}, {"dense_4h_to_h", {down}}};
  }
  Targets targets = recurrent_targets(model);
  if (!is_family(model, "mamba2")) {
    append_range(targets, attention_targets(model));
    append_range(targets, mlp_targets(model));
  }
  return targets;
}

Projections resolve_lora_targets(const Job& job, const std::vector<std::string>& names) {
  const Targets targets = targets_of(job);
  const bool wants_all = names.empty() || contains(names, all_linear);
  Projections chosen;
  if (wants_all && !has_untouchable_output(job.model)) {
    chosen.add({Projection::other});
  }
  for (const LoraTarget& target : targets) {
    if ((wants_all && target.is_in_all_linear) || contains(names, target.name)) {
      chosen.add(target.projections);
    }
  }
  const std::vector<std::string> known = transformed(targets, &LoraTarget::name);
  for (const std::string& name : names) {
    if (name != all_linear && !contains(known, name)) {
      throw InputError(
          "under {}, {} has no linear layer '{:.60}' to adapt; --lora-targets takes {}, or some of {}",
          job.library->name, printable(job.model.name), printable(name), all_linear, join(known, ", "))
          .about({"lora-targets"});
    }
  }
  for (const char* name : {"q_b_proj", "kv_proj", "gate_proj"}) {
    if (is_family(job.model, "deepseek_v4") && !wants_all && contains(names, name)) {
      throw InputError(
          "{} also names layers in the compressors of {}, whose adapters are counted only with all "
          "others; use --lora-targets {}",
          name, printable(job.model.name), all_linear)
          .about({"lora-targets"});
    }
  }
  check_experts_whole(targets, wants_all ? known : names);
  return chosen;
}

std::vector<std::string> lora_target_names(const Job& job) {
  const Projections chosen = job.fine_tuning.lora_targets;
  if (chosen.has(Projection::other)) {
    return {all_linear};
  }
  std::vector<std::string> names;
  for (const LoraTarget& target : targets_of(job)) {
    if (chosen.includes(target.projections)) {
      names.push_back(target.name);
    }
  }
  return names;
}

}  // namespace plumbline::inline workload
