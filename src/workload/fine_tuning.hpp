#pragma once

#include <compare>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Which weights a job trains, if it does not train them all.

namespace plumbline::inline workload {

/// A weight matrix that LoRA can adapt. Some are parts of others: one GEMM makes queries, keys and values,
/// which may have an adapter each or one together.
enum class Projection : uint8_t {
  none,
  query,
  key,
  value,
  qkv,
  output,
  gate,
  up,
  gate_up,
  down,
  query_down,
  query_up,
  kv_down,
  kv_up,
  mixer_in,
  mixer_out,
  delta_qkv,
  delta_z,
  delta_b,
  delta_a,
  delta_qkvz,
  delta_ba,
  router,
  shared_gate,
  expert_gate_up,
  /// PEFT's one adapter of twice the rank, which stands for one on the gate and one on the linear half.
  expert_gate_and_up,
  expert_down,
  /// Any other linear layer, which only `all-linear` reaches.
  other,
};

class Projections {
 public:
  constexpr Projections() = default;
  constexpr Projections(std::initializer_list<Projection> members) {
    for (const Projection member : members) {
      bits_ |= uint32_t{1} << static_cast<unsigned>(member);
    }
  }

  bool has(Projection member) const { return includes({member}); }
  bool includes(Projections others) const { return (bits_ & others.bits_) == others.bits_; }
  void add(Projections others) { bits_ |= others.bits_; }

  auto operator<=>(const Projections&) const = default;

 private:
  uint32_t bits_ = 0;
};

/// The names that plan files store, which are those of the enumeration. An unknown name adds nothing.
std::vector<std::string> names_of(Projections projections);
Projections projections_named(const std::vector<std::string>& names);

struct FrozenModules {
  bool embedding = false;
  /// Every kind of mixer.
  bool attention = false;
  /// The dense MLPs and the shared experts.
  bool mlp = false;
  bool router = false;
  bool experts = false;
  bool head = false;

  auto operator<=>(const FrozenModules&) const = default;
};

struct FrozenModuleName {
  const char* name;
  bool FrozenModules::* is_frozen;
};

std::span<const FrozenModuleName> frozen_module_names();
std::vector<std::string> names_of(const FrozenModules& modules);

struct FineTuning {
  /// If this is above 0, only the adapters are trained, and the tables that are saved.
  int64_t lora_rank = 0;
  Projections lora_targets;
  float lora_dropout = 0;
  /// PEFT's `modules_to_save`: a copy of the table is trained, and the original stays beside it.
  bool saves_embedding = false;
  bool saves_head = false;
  /// QLoRA: the layers' frozen linear layers are stored in NF4, with double quantisation.
  bool is_quantised = false;
  FrozenModules frozen;

  bool has_lora() const { return lora_rank > 0; }
  bool adapts(Projection projection) const { return has_lora() && lora_targets.has(projection); }

  auto operator<=>(const FineTuning&) const = default;
};

/// The bytes of so many NF4 values: four bits each, a byte of scale for 64, and four bytes for 256 scales.
constexpr int64_t nf4_bytes(int64_t values) { return values / 2 + values / 64 + values / 4096; }

/// Such as "QLoRA of rank 16" or "frozen embedding and head". It is empty if every weight is trained.
std::string summary(const FineTuning& tuning, int64_t frozen_layers);

}  // namespace plumbline::inline workload
