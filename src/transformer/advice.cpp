#include "transformer/advice.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/counts.hpp"
#include "core/lists.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline::inline transformer {
namespace {

/// GEMMs are fastest when each dimension on a rank is a multiple of this.
constexpr int64_t gemm_multiple = 64;
/// Fused attention kernels are built for head sizes that are multiples of this.
constexpr int64_t head_multiple = 32;

int64_t nearest_multiple(int64_t value, int64_t multiple) {
  return std::max<int64_t>((value + multiple / 2) / multiple, 1) * multiple;
}

std::optional<Misalignment> check_vocabulary(const LayerPoint& point) {
  const int64_t multiple = gemm_multiple * point.shape.tp;
  if (padded_vocabulary(point.model(), point.shape.tp) % multiple == 0) {
    return std::nullopt;
  }
  // A vocabulary can only grow.
  const int64_t good = round_up(point.model().vocabulary, multiple);
  Misalignment found{
      "vocabulary", point.model().vocabulary, good, multiple, fmt::format("--vocab_size {}", good), point,
      point,        {"logit_block"}};
  found.aligned.recorded.job.model.vocabulary = good;
  return found;
}

std::optional<Misalignment> check_head_size(const LayerPoint& point) {
  const Architecture& model = point.model();
  if (model.head_size % head_multiple == 0) {
    return std::nullopt;
  }
  Misalignment found{"head size",
                     model.head_size,
                     nearest_multiple(model.head_size, head_multiple),
                     head_multiple,
                     "",
                     point,
                     point,
                     {point.shape.fused_attention ? "flash_attention" : "attention_score"}};
  if (!point.shape.fused_attention) {
    found.blocks.emplace_back("attention_over_value");
  }
  // Changing the head count keeps the model's size, so it is preferred to changing the head size alone.
  const int64_t width = model.heads * model.head_size;
  std::optional<int64_t> regrouped_size;
  for (const int64_t size :
       model.kv_heads == model.heads ? divisors(width / point.shape.tp) : std::vector<int64_t>()) {
    const bool is_nearer =
        !regrouped_size || std::abs(size - model.head_size) < std::abs(*regrouped_size - model.head_size);
    regrouped_size = size % head_multiple == 0 && size <= 256 && is_nearer ? size : regrouped_size;
  }
  Architecture& aligned = found.aligned.recorded.job.model;
  aligned.head_size = found.good_size = regrouped_size.value_or(found.good_size);
  aligned.rotary_size = std::min(aligned.rotary_size, aligned.head_size / 2);
  if (regrouped_size) {
    aligned.heads = aligned.kv_heads = width / *regrouped_size;
  }
  found.change = regrouped_size ? counted(aligned.heads, "head") : "the same head count";
  return found;
}

std::optional<Misalignment> check_hidden_size(const LayerPoint& point) {
  const Architecture& model = point.model();
  if (model.hidden % gemm_multiple == 0) {
    return std::nullopt;
  }
  const bool heads_follow = model.heads * model.head_size == model.hidden;
  const int64_t good = nearest_multiple(
      model.hidden,
      heads_follow ? std::lcm(gemm_multiple, model.heads * (model.rotary ? 2 : 1)) : gemm_multiple);
  Misalignment found{"hidden size",
                     model.hidden,
                     good,
                     gemm_multiple,
                     "the same head count",
                     point,
                     point,
                     {"qkv_transform", "attention_linear_projection", "mlp_h_to_4h", "mlp_4h_to_h"}};
  Architecture& aligned = found.aligned.recorded.job.model;
  aligned.hidden = good;
  aligned.mlp_width = model.mlp_width == 4 * model.hidden ? 4 * good : model.mlp_width;
  aligned.head_size = heads_follow ? good / model.heads : model.head_size;
  aligned.rotary_size = std::min(aligned.rotary_size, aligned.head_size / 4 * 2);
  return found;
}

bool is_chosen(const std::string& block, const BlockChoice& choice) {
  if (choice.blocks.empty()) {
    return block != "logit_block";
  }
  return contains(choice.blocks, block) || contains(choice.blocks, "all");
}

}  // namespace

std::vector<Misalignment> find_misalignments(const std::vector<LayerPoint>& points,
                                             const BlockChoice& choice) {
  std::vector<Misalignment> all;
  for (const auto check : {check_vocabulary, check_head_size, check_hidden_size}) {
    for (const LayerPoint& point : points) {
      std::optional<Misalignment> found = check(point);
      if (found) {
        std::erase_if(found->blocks, [&](const std::string& block) { return !is_chosen(block, choice); });
      }
      if (found && !found->blocks.empty()) {
        all.push_back(std::move(*found));
        break;
      }
    }
  }
  return all;
}

void measure_advice(const Misalignment& found, const DeviceInfo& device, Session& session,
                    const MeasureOptions& options) {
  struct Timing {
    double flops = 0;
    double seconds = 0;
  };
  const auto time_gemms = [&](const LayerPoint& point) {
    std::vector<Case> cases = layer_cases(point, {found.blocks, {Pass::forward}}, device).cases;
    std::erase_if(cases, [](const Case& planned) { return planned.record.flops == 0; });
    Timing timing;
    for (Case& planned : cases) {
      planned.record.family = family::probe;
      timing.flops += static_cast<double>(planned.record.flops);
    }
    const std::vector<double> medians = session.measure(cases, {options.rule});
    timing.seconds = std::accumulate(medians.begin(), medians.end(), 0.0);
    return timing;
  };
  const Timing before = time_gemms(found.point);
  const Timing after = time_gemms(found.aligned);
  // Padding the vocabulary adds no useful FLOPs, whereas a larger width does.
  const double work_ratio = found.what == "vocabulary" ? 1 : after.flops / before.flops;
  const double ratio = work_ratio * before.seconds / after.seconds;
  std::string text = fmt::format("The {} of {} is not a multiple of {}; the nearest aligned size is {} ({}).",
                                 found.what, found.size, found.multiple, found.good_size, found.change);
  if (std::isfinite(ratio)) {
    // A smaller gain is within the noise of two medians that are each known to 1%.
    constexpr double least_gain = 1.02;
    text += fmt::format(" On {}, that measured {:.2f}x the throughput ({} against {}){}.",
                        join(found.blocks, ", "), ratio, format_seconds(after.seconds),
                        format_seconds(before.seconds),
                        ratio < least_gain ? ", so this device gains nothing" : "");
  }
  session.record(
      [&](Run& run) { run.metrics.push_back({.name = advice_metric, .value = ratio, .text = text}); });
}

}  // namespace plumbline::inline transformer
