#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline workload {

/// The parts of a layer that selective recompute runs again, under Megatron-LM's names.
struct RecomputeModules {
  bool core_attn = false;
  bool mlp = false;
  bool moe = false;
  bool moe_act = false;
  bool shared_experts = false;
  bool layernorm = false;
  bool mla_up_proj = false;
  /// A whole Gated DeltaNet, or only its gated norm.
  bool gdn = false;
  bool gdn_norm_out = false;
  /// torchtitan's selective checkpointing by operation: everything but attention and every other GEMM.
  bool per_op = false;

  auto operator<=>(const RecomputeModules&) const = default;
};

struct RecomputeModuleName {
  const char* name;
  bool RecomputeModules::* chosen;
};

std::span<const RecomputeModuleName> recompute_module_names();
std::vector<std::string> names_of(const RecomputeModules& modules);

enum class RecomputeGranularity { none, selective, full };

/// `uniform` keeps the input of every n-th layer of a chunk, and `block` recomputes its first n layers one by
/// one. `every` recomputes every n-th layer of the model, and no other.
enum class RecomputeMethod { unset, uniform, block, every };

/// Which activations the backward pass recomputes, so that the forward pass need not keep them.
struct Recompute {
  RecomputeGranularity granularity = RecomputeGranularity::none;
  /// `method` and `layers` apply only to full recompute.
  RecomputeMethod method = RecomputeMethod::unset;
  int64_t layers = 0;
  /// `modules` applies only to selective recompute.
  RecomputeModules modules;

  static const Recompute none;
  /// Every layer keeps only its input.
  static const Recompute full;
  static constexpr Recompute selective(RecomputeModules chosen) {
    return {.granularity = RecomputeGranularity::selective, .modules = chosen};
  }
  static constexpr Recompute uniform(int64_t count) {
    return {RecomputeGranularity::full, RecomputeMethod::uniform, count};
  }
  static constexpr Recompute block(int64_t count) {
    return {RecomputeGranularity::full, RecomputeMethod::block, count};
  }
  static constexpr Recompute every(int64_t count) {
    return {RecomputeGranularity::full, RecomputeMethod::every, count};
  }

  /// Whether every layer is recomputed whole.
  bool is_uniform() const {
    return granularity == RecomputeGranularity::full && method <= RecomputeMethod::uniform;
  }

  auto operator<=>(const Recompute&) const = default;
};

inline constexpr Recompute Recompute::none{};
inline constexpr Recompute Recompute::full = Recompute::uniform(1);

std::string_view to_string(RecomputeGranularity granularity);
std::string_view to_string(RecomputeMethod method);
/// The short form for JSON and CSV: "none", "full", "uniform 4", "block 2" or "selective mlp+layernorm".
std::string to_string(const Recompute& recompute);
/// The form for people, such as "full recompute of 2 layers per chunk" or "full recompute in groups of 4".
std::string recompute_text(const Recompute& recompute);
/// The same for a column that is headed "recompute", such as "full, 2 layers per chunk".
std::string recompute_cell(const Recompute& recompute);

}  // namespace plumbline::inline workload
