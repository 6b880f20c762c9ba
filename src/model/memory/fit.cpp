#include "model/memory/fit.hpp"

#include <algorithm>
#include <cmath>

#include "core/counts.hpp"
#include "core/ranges.hpp"

namespace plumbline::inline model {

int64_t Margin::free_bytes(int64_t capacity_bytes) const {
  return bytes + static_cast<int64_t>(std::ceil(share * static_cast<double>(capacity_bytes)));
}

Job Margin::at_its_worst(Job job) const {
  job.routing_imbalance = std::max(job.routing_imbalance, routing_imbalance);
  return job;
}

int64_t RankNeed::total_bytes() const {
  return checked_sum({memory.state_bytes(), activation_bytes(), overhead_bytes});
}

int64_t RankNeed::needed_bytes() const { return checked_sum({total_bytes(), slack_bytes}); }

RankNeed rank_need(const StageMemory& memory, const Reserve& reserve) {
  return {
      memory,
      reserve.overhead_bytes.value_or(memory.buffer_bytes + context_bytes(reserve.is_gpu, memory.is_alone)),
      slack_bytes(memory.peak_bytes())};
}

std::vector<RankNeed> rank_needs(const Job& job, const Step& step, const Reserve& reserve) {
  return transformed(step_memory(job, step),
                     [&](const StageMemory& memory) { return rank_need(memory, reserve); });
}

Step FitCheck::outline(const Job& job, const UniformLayout& layout) const {
  return outline_step(job, to_stages(job, layout), cache_);
}

std::vector<RankNeed> FitCheck::needs(const Job& job, const UniformLayout& layout) const {
  return rank_needs(job, outline(job, layout), reserve_);
}

int64_t FitCheck::needed_bytes(const Job& job, const UniformLayout& layout) const {
  return std::ranges::max(transformed(needs(job, layout), &RankNeed::needed_bytes));
}

int64_t FitCheck::required_bytes(const Job& job, const UniformLayout& layout) const {
  return checked_sum({needed_bytes(margin_.at_its_worst(job), layout), margin_.free_bytes(capacity_bytes_)});
}

bool FitCheck::fits(const Job& job, const UniformLayout& layout) const {
  return !find_violation(job, layout) && required_bytes(job, layout) <= capacity_bytes_;
}

std::optional<double> survived_imbalance(Job job, const UniformLayout& layout, const FitCheck& check) {
  constexpr double hundred = 100;
  const auto fits_at = [&](double imbalance) {
    job.routing_imbalance = static_cast<float>(imbalance);
    return check.fits(job, layout);
  };
  const double worst = most_routing_imbalance(job.model.experts, layout.ep);
  if (!fits_at(1)) {
    return std::nullopt;
  }
  if (fits_at(worst)) {
    return worst;
  }
  auto fitting = static_cast<int64_t>(hundred);
  for (auto failing = static_cast<int64_t>(std::ceil(worst * hundred)); failing - fitting > 1;) {
    const int64_t middle = (fitting + failing) / 2;
    (fits_at(static_cast<double>(middle) / hundred) ? fitting : failing) = middle;
  }
  return static_cast<double>(fitting) / hundred;
}

}  // namespace plumbline::inline model
