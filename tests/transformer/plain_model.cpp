#include "transformer/plain_model.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <tuple>

#include "backend/random.hpp"

namespace plumbline {
namespace {

using Row = std::vector<double>;
using Rows = std::vector<Row>;

/// One block's weights and dropout masks.
struct Scope {
  const PlainModel& plain;
  std::string prefix;

  const Row& weight(const std::string& name) const { return plain.weights.at(prefix + name); }

  Row biased(Row x, const std::string& name) const {
    if (plain.weights.contains(prefix + name + ".bias")) {
      const Row& bias = weight(name + ".bias");
      for (size_t index = 0; index < x.size(); ++index) {
        x[index] += bias[index];
      }
    }
    return x;
  }

  Row linear(const Row& x, const std::string& name, int64_t which = 0, int64_t count = 1) const {
    const Row& matrix = weight(name + ".weight");
    Row y(matrix.size() / x.size() / count);
    for (size_t out = 0; out < y.size(); ++out) {
      y[out] = std::inner_product(x.begin(), x.end(), &matrix[(which * y.size() + out) * x.size()], 0.0);
    }
    return biased(y, name);
  }

  Row norm(Row x, const std::string& name) const {
    const auto count = static_cast<double>(x.size());
    const double mean =
        plain.model.norm == NormKind::layer ? std::accumulate(x.begin(), x.end(), 0.0) / count : 0;
    const double variance = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / count - mean * mean;
    const Row& gain = weight(name + ".weight");
    for (size_t index = 0; index < x.size(); ++index) {
      x[index] = (x[index] - mean) / std::sqrt(variance + plain.model.norm_epsilon) * gain[index];
    }
    return biased(x, name);
  }

  Row dropped(Row x, const std::string& name, float rate, int64_t token, int64_t head = 0) const {
    const uint32_t key =
        dropout_row_key(named_seed(named_seed(plain.seed, prefix), name), plain.first_token + token, head);
    for (uint32_t index = 0; index < x.size(); ++index) {
      x[index] *= dropout_bits(key, index) >= dropout_threshold(rate) ? 1 / (1.0 - rate) : 0;
    }
    return x;
  }
};

Row added(Row left, const Row& right) {
  for (size_t index = 0; index < left.size(); ++index) {
    left[index] += right[index];
  }
  return left;
}

Row scaled(Row row, double factor) {
  std::for_each(row.begin(), row.end(), [&](double& value) { value *= factor; });
  return row;
}

Row part(const Row& row, int64_t first, int64_t size) {
  return {row.begin() + first, row.begin() + first + size};
}

/// Turns the end of the head.
Row rotated(Row head, int64_t position, const Architecture& model) {
  const int64_t half = model.rotary ? rotary_size(model) / 2 : 0;
  for (int64_t pair = 0; pair < half; ++pair) {
    const double angle = static_cast<double>(position) *
                         std::pow(model.rope_base, -static_cast<double>(pair) / static_cast<double>(half));
    double& first = head[head.size() - 2 * half + pair];
    double& second = head[head.size() - half + pair];
    std::tie(first, second) = std::pair(first * std::cos(angle) - second * std::sin(angle),
                                        second * std::cos(angle) + first * std::sin(angle));
  }
  return head;
}

struct Head {
  Row query;
  Row key;
  Row value;
};

std::vector<Head> latent_heads(const Scope& layer, const Row& x) {
  const Architecture& model = layer.plain.model;
  const int64_t own_size = model.head_size - model.rotary_size;
  const int64_t value_size = model.latent.value_size;
  const Row queries = layer.linear(layer.norm(layer.linear(x, "query_down"), "query_norm"), "query_up");
  const Row down = layer.linear(x, "kv_down");
  const Row up = layer.linear(layer.norm(part(down, 0, model.latent.kv_rank), "kv_norm"), "kv_up");
  std::vector<Head> heads;
  for (int64_t head = 0; head < model.heads; ++head) {
    Row key = part(up, head * (own_size + value_size), own_size);
    key.insert(key.end(), down.begin() + model.latent.kv_rank, down.end());
    heads.push_back({part(queries, head * model.head_size, model.head_size), key,
                     part(up, head * (own_size + value_size) + own_size, value_size)});
  }
  return heads;
}

std::vector<Head> grouped_heads(const Scope& layer, const Row& x) {
  const Architecture& model = layer.plain.model;
  const Row qkv = layer.linear(x, "qkv");
  const int64_t shared = model.heads / model.kv_heads;
  std::vector<Head> heads;
  for (int64_t head = 0; head < model.heads; ++head) {
    const auto member = [&](int64_t index) {
      return part(qkv, (head / shared * (shared + 2) + index) * model.head_size, model.head_size);
    };
    Head& own = heads.emplace_back(Head{member(head % shared), member(shared), member(shared + 1)});
    if (model.qk_norm) {
      own = {layer.norm(own.query, "query_norm"), layer.norm(own.key, "key_norm"), own.value};
    }
  }
  return heads;
}

Row attention(const Scope& layer, const std::vector<std::vector<Head>>& heads, int64_t token,
              int64_t window) {
  const Architecture& model = layer.plain.model;
  const int64_t position = token % layer.plain.sequence;
  Row output;
  for (int64_t head = 0; head < model.heads; ++head) {
    const Row query = rotated(heads[token][head].query, position, model);
    Row weights(position + 1);
    for (int64_t seen = window > 0 ? std::max<int64_t>(position - window + 1, 0) : 0; seen <= position;
         ++seen) {
      const Row key = rotated(heads[token - position + seen][head].key, seen, model);
      weights[seen] = std::exp(std::inner_product(query.begin(), query.end(), key.begin(), 0.0) /
                               std::sqrt(model.head_size));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    weights = layer.dropped(weights, "attention", model.attention_dropout, token, head);
    Row mixed(heads[token][head].value.size());
    for (int64_t seen = 0; seen <= position; ++seen) {
      mixed = added(mixed, scaled(heads[token - position + seen][head].value, weights[seen] / total));
    }
    output.insert(output.end(), mixed.begin(), mixed.end());
  }
  return layer.linear(output, "projection");
}

double sigmoid(double value) { return 1 / (1 + std::exp(-value)); }

/// The weights of `name` hold `count` MLPs, of which this runs one.
Row mlp(const Scope& layer, const Row& x, const std::string& name, int64_t which = 0, int64_t count = 1) {
  const Architecture& model = layer.plain.model;
  const Row up = layer.linear(x, name + "_up", which, count);
  Row activated(up.size() / (model.gated_mlp ? 2 : 1));
  for (size_t index = 0; index < activated.size(); ++index) {
    const double u = up[index];
    const double gate =
        model.activation == ActivationFunction::silu
            ? sigmoid(u)
            : (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (u + 0.044715 * u * u * u))) / 2;
    activated[index] = u * gate * (model.gated_mlp ? up[activated.size() + index] : 1);
  }
  return layer.linear(activated, name + "_down", which, count);
}

Row mixture(const Scope& layer, const Row& x) {
  const Experts& experts = layer.plain.model.experts;
  Row scores = layer.linear(x, "router");
  for (double& score : scores) {
    score = experts.score == RouterScore::sigmoid ? sigmoid(score) : std::exp(score);
  }
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t left, int64_t right) { return scores[left] > scores[right]; });
  Row routed(x.size());
  double chosen_total = 0;
  for (int64_t place = 0; place < experts.top_k; ++place) {
    routed =
        added(routed, scaled(mlp(layer, x, "experts", order[place], experts.count), scores[order[place]]));
    chosen_total += scores[order[place]];
  }
  const double all_total =
      experts.score == RouterScore::softmax ? std::accumulate(scores.begin(), scores.end(), 0.0) : 1;
  return added(
      scaled(routed, experts.scale / (experts.normalize ? chosen_total : all_total)),
      scaled(mlp(layer, x, "shared"), experts.shared_gate ? sigmoid(layer.linear(x, "shared_gate")[0]) : 1));
}

void run_layer(const Scope& layer, LayerSpec kind, Rows& x) {
  const Architecture& model = layer.plain.model;
  std::vector<std::vector<Head>> heads;
  for (const Row& row : x) {
    heads.push_back(
        (model.latent.kv_rank > 0 ? latent_heads : grouped_heads)(layer, layer.norm(row, "attention_norm")));
  }
  for (int64_t token = 0; token < std::ssize(x); ++token) {
    const auto finished = [&](const Row& y, const char* norm, const char* mask) {
      return layer.dropped(model.post_norms ? layer.norm(y, norm) : y, mask, model.hidden_dropout, token);
    };
    const Row attended = added(
        x[token], finished(attention(layer, heads, token, kind.window), "attention_post_norm", "projection"));
    const Row normalized = layer.norm(model.parallel_residual ? x[token] : attended, "mlp_norm");
    x[token] = added(attended,
                     finished(kind.has_experts() ? mixture(layer, normalized) : mlp(layer, normalized, "mlp"),
                              "mlp_post_norm", "mlp_down"));
  }
}

}  // namespace

double PlainModel::loss(const std::vector<int32_t>& token_ids, const std::vector<int32_t>& labels) const {
  const Scope ends{*this, ""};
  const int64_t tokens = std::ssize(token_ids);
  Rows x;
  for (int64_t token = 0; token < tokens; ++token) {
    Row row = part(ends.weight("embedding.weight"), token_ids[token] * model.hidden, model.hidden);
    row = model.rotary ? row
                       : added(row, part(ends.weight("positions.weight"), token % sequence * model.hidden,
                                         model.hidden));
    x.push_back(ends.dropped(row, "embedding", model.embedding_dropout, token));
  }
  for (int64_t index = 0; index < model.layers; ++index) {
    run_layer({*this, std::to_string(index) + "."}, layer_spec(model, index), x);
  }
  double total = 0;
  for (int64_t token = 0; token < tokens; ++token) {
    const Row logits =
        ends.linear(ends.norm(x[token], "final_norm"), model.tied_embeddings ? "embedding" : "logits");
    double exponentials = 0;
    for (int64_t entry = 0; entry < model.vocabulary; ++entry) {
      exponentials += std::exp(logits[entry]);
    }
    total += std::log(exponentials) - logits[labels[token]];
  }
  return total;
}

}  // namespace plumbline
