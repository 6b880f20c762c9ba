#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/reference.hpp"

namespace plumbline::reference {
namespace {

int64_t index_at(const Tensors& tensors, std::string_view name, int64_t place) {
  return static_cast<int64_t>(tensors.at(name).at(place));
}

/// The indices of `count` values in rising order of sign * value, equal ones staying as they came.
std::vector<int64_t> stable_order(const double* values, int64_t count, double sign) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(sign * values[i], i); });
  return order;
}

Tensor scores_of(const Route& route, const double* logits) {
  Tensor scores(route.experts);
  for (int64_t i = 0; i < route.experts; ++i) {
    double inverse = 1 + std::exp(-logits[i]);
    if (route.score == RouterScore::softmax) {
      inverse = std::accumulate(logits, logits + route.experts, 0.0,
                                [&](double sum, double other) { return sum + std::exp(other - logits[i]); });
    }
    scores[i] = 1 / inverse;
  }
  return scores;
}

void route_row(const Route& route, int64_t row, Tensors& tensors) {
  const double* logits = &tensors.at("logits")[row * route.experts];
  const Tensor scores = scores_of(route, logits);
  const int64_t first = row * route.top_k;
  const int64_t end = first + route.top_k;
  if (route.pass == Pass::forward) {
    std::copy_n(stable_order(logits, route.experts, -1).begin(), route.top_k, &tensors.at("choices")[first]);
  }
  const auto chosen = [&](int64_t place) { return index_at(tensors, "choices", place); };
  double divisor = route.normalize ? 0 : 1;
  for (int64_t place = first; route.normalize && place < end; ++place) {
    divisor += scores[chosen(place)];
  }
  if (route.pass == Pass::forward) {
    for (int64_t place = first; place < end; ++place) {
      tensors.at("weights")[place] = scores[chosen(place)] / divisor * route.scale;
    }
    return;
  }
  const Tensor& d_weights = tensors.at("d_weights");
  double through_divisor = 0;
  for (int64_t place = first; route.normalize && place < end; ++place) {
    through_divisor += d_weights[place] * (scores[chosen(place)] / divisor);
  }
  Tensor d_scores(route.experts);
  for (int64_t place = first; place < end; ++place) {
    d_scores[chosen(place)] += route.scale * (d_weights[place] - through_divisor) / divisor;
  }
  const double mean = std::inner_product(scores.begin(), scores.end(), d_scores.begin(), 0.0);
  for (int64_t i = 0; i < route.experts; ++i) {
    tensors.at("d_logits")[row * route.experts + i] =
        scores[i] *
        (route.score == RouterScore::softmax ? d_scores[i] - mean : d_scores[i] / (1 + std::exp(logits[i])));
  }
}

}  // namespace

void compute(const Route& route, Tensors& tensors, const KernelScalars& /*scalars*/) {
  for (int64_t row = 0; row < route.rows; ++row) {
    route_row(route, row, tensors);
  }
}

void compute(const SortByExpert& sort, Tensors& tensors, const KernelScalars& /*scalars*/) {
  const Tensor& choices = tensors.at("choices");
  double slot = 0;
  for (const int64_t place : stable_order(choices.data(), std::ssize(choices), 1)) {
    tensors.at("slots")[place] = slot++;
  }
  for (int64_t expert = 0; expert <= sort.experts; ++expert) {
    tensors.at("offsets")[expert] = static_cast<double>(
        std::ranges::count_if(choices, [&](double choice) { return choice < static_cast<double>(expert); }));
  }
}

void compute(const Permute& permute, Tensors& tensors, const KernelScalars& /*scalars*/) {
  const bool forward = permute.pass == Pass::forward;
  const Tensor& source = tensors.at(forward ? "x" : "d_y");
  Tensor& result = tensors.at(forward ? "y" : "d_x");
  std::ranges::fill(result, 0);
  for (int64_t place = 0; place < permute.rows * permute.top_k; ++place) {
    const int64_t by_slot = index_at(tensors, "slots", place) * permute.columns;
    const int64_t by_token = place / permute.top_k * permute.columns;
    for (int64_t i = 0; i < permute.columns; ++i) {
      result[(forward ? by_slot : by_token) + i] += source[(forward ? by_token : by_slot) + i];
    }
  }
}

void compute(const Combine& combine, Tensors& tensors, const KernelScalars& /*scalars*/) {
  const bool forward = combine.pass == Pass::forward;
  const Tensor& x = tensors.at("x");
  Tensor& sums = tensors.at(forward ? "y" : "d_weights");
  std::ranges::fill(sums, 0);
  for (int64_t place = 0; place < combine.rows * combine.top_k; ++place) {
    const int64_t by_slot = index_at(tensors, "slots", place) * combine.columns;
    const int64_t by_token = place / combine.top_k * combine.columns;
    const double weight = tensors.at("weights")[place];
    for (int64_t i = 0; i < combine.columns; ++i) {
      if (forward) {
        sums[by_token + i] += weight * x[by_slot + i];
      } else {
        const double d_y = tensors.at("d_y")[by_token + i];
        tensors.at("d_x")[by_slot + i] = weight * d_y;
        sums[place] += d_y * x[by_slot + i];
      }
    }
  }
}

void compute(const GroupedGemm& gemm, Tensors& tensors, const KernelScalars& /*scalars*/) {
  const bool for_output = gemm.product == GemmRole::output;
  const bool for_input = gemm.product == GemmRole::input_gradient;
  const bool for_weight = gemm.product == GemmRole::weight_gradient;
  Tensor& xs = tensors.at(for_input ? "d_x" : "x");
  Tensor& ys = tensors.at(for_output ? "y" : "d_y");
  Tensor& weights = tensors.at(for_weight ? "d_weight" : "weight");
  if (!for_weight) {
    std::ranges::fill(for_output ? ys : xs, 0);
  }
  const Tensor& offsets = tensors.at("offsets");
  for (int64_t row = 0; row < gemm.rows; ++row) {
    const int64_t group = std::ranges::upper_bound(offsets, static_cast<double>(row)) - offsets.begin() - 1;
    for (int64_t i = 0; i < gemm.outputs * gemm.inputs; ++i) {
      double& x = xs[row * gemm.inputs + i % gemm.inputs];
      double& y = ys[row * gemm.outputs + i / gemm.inputs];
      double& weight = weights[group * gemm.outputs * gemm.inputs + i];
      if (for_output) {
        y += x * weight;
      } else if (for_input) {
        x += y * weight;
      } else {
        weight += y * x;
      }
    }
  }
}

}  // namespace plumbline::reference
