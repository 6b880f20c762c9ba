#include "backend/cuda/attention_graph.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

namespace plumbline::cuda {
namespace {

using Kind = GraphNode::Kind;

bool has_uneven_queries(const Heads& heads) { return heads.kv_heads > 1 && heads.queries_per_group() > 1; }

GraphTensor packed(const Extents& sizes, Place place = Place::inside,
                   cudnnDataType_t type = CUDNN_DATA_FLOAT) {
  return {place, type, sizes, {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1}};
}

GraphTensor transposed(GraphTensor tensor) {
  std::swap(tensor.sizes[2], tensor.sizes[3]);
  std::swap(tensor.strides[2], tensor.strides[3]);
  return tensor;
}

class Builder {
 public:
  explicit Builder(const Attention& attention)
      : attention_(attention),
        heads_(attention.heads),
        type_(attention.type == DataType::fp16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16),
        groups_are_batch_(has_uneven_queries(heads_) && heads_.batch == 1) {}

  AttentionGraph forward() {
    const int scores = masked(scaled(matmul(add(queries(Place::query)), add(transposed(keys(Place::key))))));
    const int most = reduce(scores, CUDNN_REDUCE_TENSOR_MAX, per_query(1));
    const int terms = apply(CUDNN_POINTWISE_EXP, {apply(CUDNN_POINTWISE_SUB, {scores, most})});
    const int sum = reduce(terms, CUDNN_REDUCE_TENSOR_ADD, per_query(1));
    store(apply(CUDNN_POINTWISE_ADD, {most, apply(CUDNN_POINTWISE_LOG, {sum})}),
          per_query(1, Place::log_sum_exp));
    const int probabilities = apply(CUDNN_POINTWISE_DIV, {terms, sum});
    const int kept = rescaled(dropped(probabilities, dropout_mask()));
    graph_.tensors[kept].type = type_;
    store(matmul(kept, add(values(Place::value))), outputs(Place::output));
    return std::move(graph_);
  }

  AttentionGraph backward() {
    const std::optional<int> mask = dropout_mask();
    const int query = add(queries(Place::query));
    const int key = add(transposed(keys(Place::key)));
    const int d_output = add(outputs(Place::d_output));
    const int dots =
        reduce(times(d_output, add(outputs(Place::output))), CUDNN_REDUCE_TENSOR_ADD, per_query(1));
    const int means = times(dots, constant(1 - attention_.dropout));
    store(means, per_query(1, Place::row_dots));

    const int scores = scaled(matmul(query, key));
    const int probabilities =
        apply(CUDNN_POINTWISE_EXP,
              {masked(apply(CUDNN_POINTWISE_SUB, {scores, add(per_query(1, Place::log_sum_exp))}))});
    store_shared(matmul(transpose(rescaled(dropped(probabilities, mask)), type_), d_output),
                 values(Place::d_value));

    const int d_probabilities = dropped(matmul(d_output, add(transposed(values(Place::value)))), mask);
    const int d_scores =
        scaled(rescaled(times(apply(CUDNN_POINTWISE_SUB, {d_probabilities, means}), probabilities)));
    store_shared(matmul(transpose(d_scores, type_), query), keys(Place::d_key));

    const int sums = matmul(d_scores, transpose(key, CUDNN_DATA_FLOAT));
    store(sums, per_query(heads_.head_size, Place::d_query_sums));
    store(apply(CUDNN_POINTWISE_IDENTITY, {sums}), queries(Place::d_query));
    return std::move(graph_);
  }

 private:
  /// [batch, heads, sequence, size], in rows of `width` for each token.
  GraphTensor in_rows(Place place, int64_t heads, int64_t size, int64_t head_stride, int64_t width) const {
    if (groups_are_batch_) {
      const int64_t groups = heads_.kv_heads;
      return {place,
              type_,
              {groups, heads / groups, heads_.sequence, size},
              {width / groups, head_stride, width, 1}};
    }
    return {place,
            type_,
            {heads_.batch, heads, heads_.sequence, size},
            {heads_.sequence * width, head_stride, width, 1}};
  }

  GraphTensor queries(Place place) const {
    const int64_t size = heads_.head_size;
    return in_rows(place, heads_.query_heads, size,
                   heads_.queries_per_group() > 1 ? size : heads_.group_width(),
                   has_queries_apart(heads_) ? heads_.query_heads * size : heads_.qkv_width());
  }

  GraphTensor keys(Place place) const {
    return in_rows(place, heads_.kv_heads, heads_.head_size, heads_.group_width(), heads_.qkv_width());
  }

  GraphTensor values(Place place) const {
    return in_rows(place, heads_.kv_heads, heads_.value_size, heads_.group_width(), heads_.qkv_width());
  }

  GraphTensor outputs(Place place) const {
    return in_rows(place, heads_.query_heads, heads_.value_size, heads_.value_size, heads_.output_width());
  }

  GraphTensor per_query(int64_t size, Place place = Place::inside) const {
    const Extents sizes = outputs(place).sizes;
    return packed({sizes[0], sizes[1], sizes[2], size}, place);
  }

  int add(const GraphTensor& tensor) {
    graph_.tensors.push_back(tensor);
    return static_cast<int>(graph_.tensors.size()) - 1;
  }

  int add(GraphNode node, const GraphTensor& output) {
    node.output = add(output);
    return graph_.nodes.emplace_back(std::move(node)).output;
  }

  int constant(float value) { return add({.place = Place::constant, .constant = value}); }
  void store(int result, const GraphTensor& tensor) { graph_.tensors[result] = tensor; }

  /// Adds up the heads that share a key or a value.
  void store_shared(int result, const GraphTensor& tensor) {
    if (heads_.queries_per_group() == 1) {
      return store(result, tensor);
    }
    graph_.tensors[result].type = type_;
    reduce(result, CUDNN_REDUCE_TENSOR_ADD, tensor);
  }

  int apply(cudnnPointwiseMode_t function, std::vector<int> inputs, cudnnDataType_t type = CUDNN_DATA_FLOAT,
            int64_t axis = 0) {
    const Extents sizes = graph_.tensors[inputs[0]].sizes;
    return add({.inputs = std::move(inputs), .function = function, .axis = axis},
               packed(sizes, Place::inside, type));
  }

  int matmul(int left, int right) {
    Extents sizes = graph_.tensors[left].sizes;
    sizes[3] = graph_.tensors[right].sizes[3];
    return add({.kind = Kind::matmul, .inputs = {left, right}}, packed(sizes));
  }

  int reduce(int input, cudnnReduceTensorOp_t reduction, const GraphTensor& output) {
    return add({.kind = Kind::reduction, .inputs = {input}, .reduction = reduction}, output);
  }

  int transpose(int input, cudnnDataType_t type) {
    GraphTensor output = transposed(graph_.tensors[input]);
    output.place = Place::inside;
    output.type = type;
    return add({.kind = Kind::reshape, .inputs = {input}}, output);
  }

  int times(int left, int right) { return apply(CUDNN_POINTWISE_MUL, {left, right}); }

  int scaled(int input) {
    if (!scale_) {
      scale_ = constant(static_cast<float>(1 / std::sqrt(heads_.head_size)));
    }
    return times(input, *scale_);
  }

  int masked(int scores) {
    const auto index = [&](int64_t axis) {
      return apply(CUDNN_POINTWISE_GEN_INDEX, {scores}, CUDNN_DATA_INT32, axis);
    };
    const auto keep = [&](cudnnPointwiseMode_t comparison, int left, int right) {
      const int is_seen = apply(comparison, {left, right}, CUDNN_DATA_BOOLEAN);
      scores = apply(CUDNN_POINTWISE_BINARY_SELECT,
                     {scores, constant(-std::numeric_limits<float>::infinity()), is_seen});
    };
    const int query = index(2);
    keep(CUDNN_POINTWISE_CMP_GE, query, index(3));
    if (attention_.window > 0 && attention_.window < heads_.sequence) {
      const int own = index(2);
      const int reach =
          apply(CUDNN_POINTWISE_ADD, {index(3), constant(static_cast<float>(attention_.window))});
      keep(CUDNN_POINTWISE_CMP_GT, reach, own);
    }
    return scores;
  }

  std::optional<int> dropout_mask() {
    if (attention_.dropout == 0) {
      return std::nullopt;
    }
    return add({.kind = Kind::random,
                .inputs = {add({Place::seed, CUDNN_DATA_INT64}), add({Place::seed_offset, CUDNN_DATA_INT64})},
                .probability = 1.0 - attention_.dropout},
               per_query(heads_.sequence));
  }

  int dropped(int input, std::optional<int> mask) { return mask ? times(input, *mask) : input; }

  /// Scales by 1 / (1 - dropout).
  int rescaled(int input) {
    if (attention_.dropout > 0 && !kept_factor_) {
      kept_factor_ = constant(1 / (1 - attention_.dropout));
    }
    return kept_factor_ ? times(input, *kept_factor_) : input;
  }

  Attention attention_;
  Heads heads_;
  cudnnDataType_t type_;
  bool groups_are_batch_;
  AttentionGraph graph_;
  std::optional<int> scale_;
  std::optional<int> kept_factor_;
};

}  // namespace

bool has_queries_apart(const Heads& heads) { return has_uneven_queries(heads) && heads.batch > 1; }

AttentionGraph attention_graph(const Attention& attention) {
  Builder builder(attention);
  return attention.pass == Pass::forward ? builder.forward() : builder.backward();
}

}  // namespace plumbline::cuda
