// Softmax over attention scores, and over the vocabulary for the loss.

#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.hpp"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plumbline::cpu::HWY_NAMESPACE {
namespace {

/// The maximum of scale * x, which is never below the lowest finite value.
HWY_API float largest(const float* x, int64_t count, float scale) {
  Floats most = all(lowest);
  for_each_vector(count,
                  [&](auto at) HWY_ATTR { most = hn::Max(most, at.padded(at.get(x) * all(scale), lowest)); });
  return max_of(most);
}

/// Writes exp(scale * x - shift), and returns its sum.
HWY_API float exponentiate(const float* x, int64_t count, float scale, float shift, float* results) {
  Floats sum = all(0);
  for_each_vector(count, [&](auto at) HWY_ATTR {
    const Floats result = at.padded(exponential(at.get(x) * all(scale) - all(shift)), 0);
    at.put(result, results);
    sum = sum + result;
  });
  return sum_of(sum);
}

HWY_API void multiply(const float* x, int64_t count, float factor, float* results) {
  for_each_vector(count, [&](auto at) HWY_ATTR { at.put(at.get(x) * all(factor), results); });
}

HWY_API void softmax_forward(const float* scores, int64_t count, float scale, float* probabilities) {
  const float sum = exponentiate(scores, count, scale, largest(scores, count, scale), probabilities);
  multiply(probabilities, count, 1 / sum, probabilities);
}

/// The masked keys leave gaps that defeat the hardware prefetcher, so this prefetches the next row.
HWY_API void softmax_backward(const float* probabilities, const float* gradients, int64_t count, float scale,
                              int64_t row_stride, float* d_scores) {
  Floats sum = all(0);
  for_each_vector(count, [&](auto at) HWY_ATTR {
    fetch_ahead(probabilities + at.offset, row_stride);
    fetch_ahead(gradients + at.offset, row_stride);
    sum = hn::MulAdd(at.get(probabilities), at.get(gradients), sum);
  });
  const Floats expected = all(sum_of(sum));
  for_each_vector(count, [&](auto at) HWY_ATTR {
    at.put(at.get(probabilities) * (at.get(gradients) - expected) * all(scale), d_scores);
  });
}

void softmax_rows(CausalSoftmax softmax, Operands operands, Part part) {
  const bool backward = softmax.pass == Pass::backward;
  const float* inputs = operands.next();
  const float* gradients = operands.next(backward);
  float* results = operands.next();
  for (int64_t row = part.first; row < part.end; ++row) {
    const int64_t end_key = row % softmax.sequence + 1;
    const int64_t seen = softmax.window > 0 ? std::min(softmax.window, end_key) : end_key;
    const int64_t start = row * softmax.sequence + end_key - seen;
    std::fill(results + row * softmax.sequence, results + start, 0.0F);
    if (backward) {
      softmax_backward(inputs + start, gradients + start, seen, softmax.scale, softmax.sequence,
                       results + start);
    } else {
      softmax_forward(inputs + start, seen, softmax.scale, results + start);
    }
    std::fill_n(results + start + seen, softmax.sequence - end_key, 0.0F);
  }
}

Routine prepare_softmax(const CausalSoftmax& softmax, Team team) {
  return [softmax, team](Operands operands, const KernelScalars& /*scalars*/) {
    team.share(softmax.matrices * softmax.sequence, softmax.sequence,
               [&](Part part) { softmax_rows(softmax, operands, part); });
  };
}

/// This rank's entries that are not padding.
struct Vocabulary {
  int64_t first;
  int64_t count;

  Vocabulary(const CrossEntropy& loss, const KernelScalars& scalars)
      : first(scalars.shard * loss.entries),
        count(std::clamp<int64_t>(loss.vocabulary - first, 0, loss.entries)) {}

  bool holds(int64_t label) const { return label >= first && label < first + count; }
};

void loss_row_max(const CrossEntropy& loss, Operands operands, const KernelScalars& scalars, Part part) {
  const Vocabulary vocabulary(loss, scalars);
  const float* logits = operands.next();
  float* row_max = operands.next();
  for (int64_t row = part.first; row < part.end; ++row) {
    row_max[row] = largest(logits + row * loss.entries, vocabulary.count, 1);
  }
}

void loss_exponentials(const CrossEntropy& loss, Operands operands, const KernelScalars& scalars, Part part) {
  const Vocabulary vocabulary(loss, scalars);
  const float* logits = operands.next();
  const int32_t* labels = operands.next<int32_t>();
  const float* row_max = operands.next();
  float* exponentials = operands.next();
  float* sums = operands.next();
  for (int64_t row = part.first; row < part.end; ++row) {
    const float* x = logits + row * loss.entries;
    float* results = exponentials + row * loss.entries;
    sums[row] = exponentiate(x, vocabulary.count, 1, row_max[row], results);
    std::fill(results + vocabulary.count, results + loss.entries, 0.0F);
    sums[loss.rows + row] =
        vocabulary.holds(labels[row]) ? x[labels[row] - vocabulary.first] - row_max[row] : 0;
  }
}

void loss_values(const CrossEntropy& loss, Operands operands, Part part) {
  const float* sums = operands.next();
  float* losses = operands.next();
  for (int64_t row = part.first; row < part.end; ++row) {
    losses[row] = std::log(sums[row]) - sums[loss.rows + row];
  }
}

void loss_gradient(const CrossEntropy& loss, Operands operands, const KernelScalars& scalars, Part part) {
  const Vocabulary vocabulary(loss, scalars);
  const float* exponentials = operands.next();
  const int32_t* labels = operands.next<int32_t>();
  const float* sums = operands.next();
  float* d_logits = operands.next();
  for (int64_t row = part.first; row < part.end; ++row) {
    float* results = d_logits + row * loss.entries;
    multiply(exponentials + row * loss.entries, vocabulary.count, scalars.gradient_scale / sums[row],
             results);
    std::fill(results + vocabulary.count, results + loss.entries, 0.0F);
    if (vocabulary.holds(labels[row])) {
      results[labels[row] - vocabulary.first] -= scalars.gradient_scale;
    }
  }
}

Routine prepare_loss(const CrossEntropy& loss, Team team) {
  return [loss, team](Operands operands, const KernelScalars& scalars) {
    team.share(loss.rows, loss.step == LossStep::losses ? 1 : loss.entries, [&](Part part) {
      switch (loss.step) {
        case LossStep::row_max: return loss_row_max(loss, operands, scalars, part);
        case LossStep::exponentials: return loss_exponentials(loss, operands, scalars, part);
        case LossStep::losses: return loss_values(loss, operands, part);
        case LossStep::gradient: return loss_gradient(loss, operands, scalars, part);
      }
    });
  };
}

}  // namespace
}  // namespace plumbline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumbline::cpu {

PLUMBLINE_PREPARE_WITH_HIGHWAY(CausalSoftmax, prepare_softmax)
PLUMBLINE_PREPARE_WITH_HIGHWAY(CrossEntropy, prepare_loss)

}  // namespace plumbline::cpu
#endif
