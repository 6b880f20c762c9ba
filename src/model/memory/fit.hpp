#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/memory/margin.hpp"
#include "model/memory/memory.hpp"

namespace plumbline::inline model {

/// What is set aside on each device, beside state and activations.
struct Reserve {
  bool is_gpu = true;
  /// If given, it replaces the estimate of the kernels' buffers and the process's context.
  std::optional<int64_t> overhead_bytes;
};

struct RankNeed {
  StageMemory memory;
  int64_t overhead_bytes = 0;
  int64_t slack_bytes = 0;

  /// The activations at their peak, including the workspace.
  int64_t activation_bytes() const { return memory.activation_bytes + memory.workspace_bytes; }
  int64_t total_bytes() const;
  /// The memory that a device needs for the run to fit.
  int64_t needed_bytes() const;
};

RankNeed rank_need(const StageMemory& memory, const Reserve& reserve);
std::vector<RankNeed> rank_needs(const Job& job, const Step& step, const Reserve& reserve);

/// Checks whether variations of one model's run fit one kind of device.
class FitCheck {
 public:
  FitCheck(BlockCache& cache, Reserve reserve, int64_t capacity_bytes, Margin margin = {})
      : cache_(cache), reserve_(reserve), capacity_bytes_(capacity_bytes), margin_(margin) {}

  int64_t capacity_bytes() const { return capacity_bytes_; }

  /// These four need a valid layout.
  Step outline(const Job& job, const UniformLayout& layout) const;
  std::vector<RankNeed> needs(const Job& job, const UniformLayout& layout) const;
  /// The memory that the fullest rank needs.
  int64_t needed_bytes(const Job& job, const UniformLayout& layout) const;
  /// The same, plus the margin.
  int64_t required_bytes(const Job& job, const UniformLayout& layout) const;

  /// Whether the layout is valid and fits with the margin.
  bool fits(const Job& job, const UniformLayout& layout) const;

 private:
  BlockCache& cache_;
  Reserve reserve_;
  int64_t capacity_bytes_;
  Margin margin_;
};

/// The highest routing imbalance at which the run fits, in steps of 0.01 and never above what routing can
/// produce. Returns nothing if it does not fit with even routing.
std::optional<double> survived_imbalance(Job job, const UniformLayout& layout, const FitCheck& check);

}  // namespace plumbline::inline model
