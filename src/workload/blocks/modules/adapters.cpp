#include "workload/blocks/modules/adapters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "workload/engine.hpp"

namespace plumbline::inline workload {
namespace {

/// PEFT starts B at zero, which would leave A without a gradient in the first step. A small value does not.
constexpr float second_matrix_deviation = weight_deviation / 4;

bool is_adapted(const BlockShape& shape, Projection projection) {
  return shape.fine_tuning.adapts(projection) && !shape.layer.is_frozen;
}

void add_in_place(BlockBuilder& builder, const std::string& label, TensorId sum, TensorId term) {
  const Tensor rows = builder.tensor(term);
  builder.run(label + ".add",
              Dropout{.type = rows.type,
                      .rows = rows.size(0),
                      .columns = rows.elements() / rows.size(0),
                      .residual = true},
              {term, sum, sum});
}

}  // namespace

Gemm linear_gemm(GemmRole role, DataType type, int64_t tokens, int64_t inputs, int64_t outputs) {
  // These are the GEMMs of a single expert, except that fp8 operands give a result in 16 bits.
  Gemm gemm = group_gemm({role, type, 1, tokens, inputs, outputs}, 0, 0, tokens).gemm;
  gemm.output_type = gemm_type(gemm.output_type);
  return gemm;
}

Adapters::Adapters(BlockBuilder& builder, const Linear& linear, int64_t inputs, WeightSplit split,
                   int64_t ranks)
    : builder_(&builder) {
  const BlockShape& shape = builder.shape();
  if (!shape.fine_tuning.has_lora()) {
    return;
  }
  const auto adapts = [&](const LinearPart& part) { return is_adapted(shape, part.projection); };
  const LinearPart whole{linear.projection, linear.sections * linear.outputs};
  const bool is_whole = adapts(whole);
  if (!is_whole && std::ranges::none_of(linear.parts, adapts)) {
    return;
  }
  label_ = linear.label + ".lora";
  groups_ = is_whole ? 1 : linear.groups;
  const int64_t input_ranks = split == WeightSplit::by_input ? ranks : 1;
  const int64_t output_ranks = split == WeightSplit::by_output ? ranks : 1;
  inputs_ = inputs / input_ranks;
  const int64_t rank = shape.fine_tuning.lora_rank;
  for (const LinearPart& part : is_whole ? std::vector{whole} : linear.parts) {
    Piece piece{std::max<int64_t>(part.outputs / output_ranks / groups_, 1), adapts(part)};
    if (piece.is_adapted) {
      piece.name = fmt::format("{}.lora_{}", linear.name, names_of(Projections{part.projection}).front());
      const int64_t sections = is_whole ? linear.sections : 1;
      const bool sees_all = split == WeightSplit::none;
      piece.a =
          builder.adapter(piece.name + ".a", {rank, inputs}, {1, input_ranks}, weight_deviation, sees_all);
      piece.b = builder.adapter(piece.name + ".b", {sections, part.outputs / sections, rank},
                                {1, output_ranks}, second_matrix_deviation, sees_all);
    }
    pieces_.push_back(std::move(piece));
  }
}

bool Adapters::needs_input() const {
  return std::ranges::any_of(pieces_,
                             [](const Piece& piece) { return piece.is_adapted && !piece.own_input; });
}

TensorId Adapters::rows(const std::string& name, int64_t columns) const {
  return builder_->activation(name, {tokens_, columns});
}

void Adapters::add_to(TensorId sum, TensorId term) const { add_in_place(*builder_, label_, sum, term); }

// A framework has the parts as tensors of their own, or as views, so there these copies are free.
std::vector<TensorId> Adapters::split(TensorId whole) const {
  std::vector<TensorId> parts;
  int64_t width = std::transform_reduce(pieces_.begin(), pieces_.end(), int64_t{0}, std::plus(),
                                        std::mem_fn(&Piece::width));
  for (size_t index = 0; index + 1 < pieces_.size(); ++index) {
    const int64_t left = pieces_[index].width;
    width -= left;
    parts.push_back(rows("lora.part", groups_ * left));
    const TensorId rest = rows("lora.rest", groups_ * width);
    builder_->run(
        label_ + ".split",
        SplitColumns{
            .type = builder_->shape().precision, .rows = tokens_ * groups_, .left = left, .right = width},
        {whole, parts.back(), rest});
    builder_->scale_traffic(builder_->shape().library->views_columns ? 0 : 1);
    whole = rest;
  }
  parts.push_back(whole);
  return parts;
}

void Adapters::join(const std::vector<TensorId>& pieces, TensorId whole) const {
  TensorId rest = pieces.back();
  int64_t width = pieces_.back().width;
  for (size_t index = pieces.size() - 1; index-- > 0;) {
    const int64_t left = pieces_[index].width;
    const TensorId both = index == 0 ? whole : rows("lora.rest", groups_ * (left + width));
    builder_->run(label_ + ".split",
                  SplitColumns{Pass::backward, builder_->shape().precision, tokens_ * groups_, left, width},
                  {pieces[index], rest, both});
    builder_->scale_traffic(builder_->shape().library->views_columns ? 0 : 1);
    rest = both;
    width += left;
  }
}

void Adapters::forward_piece(Piece& piece, TensorId x, TensorId y) {
  BlockBuilder& builder = *builder_;
  const BlockShape& shape = builder.shape();
  const float rate = shape.fine_tuning.lora_dropout;
  const bool is_widened = shape.autocast != Autocast::none && !shape.fine_tuning.is_quantised;
  if (rate > 0 || is_widened) {
    piece.own_input = rows(piece.name + ".input", inputs_);
    if (rate > 0) {
      builder.beyond_executor("LoRA's dropout");
      piece.mask = builder.add({piece.name + ".mask", DataType::uint8, Role::activation, {tokens_, inputs_}});
    }
    builder.run(label_ + ".input",
                Dropout{.type = shape.precision, .rows = tokens_, .columns = inputs_, .rate = rate},
                {x, piece.own_input, piece.mask});
    if (is_widened) {
      // PEFT casts x to the adapter's fp32, and autocast casts that back.
      builder.hold(
          {builder.add({piece.name + ".wide_input", DataType::fp32, Role::activation, {tokens_, inputs_}})});
      builder.scale_traffic(rate > 0 ? 4.2 : 3);
    }
  }
  const DataType type = shape.wide_gemm_type();
  const int64_t rank = shape.fine_tuning.lora_rank;
  const int64_t outputs = groups_ * piece.width;
  piece.narrow = rows(piece.name + ".narrow", rank);
  const TensorId term = rows(piece.name + ".output", outputs);
  builder.run(label_, linear_gemm(GemmRole::output, type, tokens_, inputs_, rank),
              {piece.own_input.value_or(x), piece.a, piece.narrow});
  builder.run(label_, linear_gemm(GemmRole::output, type, tokens_, rank, outputs),
              {piece.narrow, piece.b, term});
  add_to(y, term);
  // The frameworks scale the term in a pass of its own.
  builder.scale_traffic(shape.library == &native_layers || shape.kernels == LayerKernels::compiled ? 1
                                                                                                   : 5.0 / 3);
}

void Adapters::forward(TensorId x, TensorId y) {
  if (pieces_.empty()) {
    return;
  }
  tokens_ = builder_->tensor(y).size(0);
  const std::vector<TensorId> parts = split(y);
  for (size_t index = 0; index < pieces_.size(); ++index) {
    if (pieces_[index].is_adapted) {
      forward_piece(pieces_[index], x, parts[index]);
    }
  }
  join(parts, y);
}

void Adapters::backward(TensorId x, TensorId d_y, std::optional<TensorId> d_x) const {
  if (pieces_.empty()) {
    return;
  }
  using enum GemmRole;
  BlockBuilder& builder = *builder_;
  const DataType type = builder.shape().wide_gemm_type();
  const int64_t rank = builder.shape().fine_tuning.lora_rank;
  const std::vector<TensorId> parts = split(d_y);
  for (size_t index = 0; index < pieces_.size(); ++index) {
    const Piece& piece = pieces_[index];
    if (!piece.is_adapted) {
      continue;
    }
    const int64_t outputs = groups_ * piece.width;
    const TensorId d_narrow = rows(piece.name + ".narrow.gradient", rank);
    builder.run(label_ + ".input_gradient", linear_gemm(input_gradient, type, tokens_, rank, outputs),
                {parts[index], piece.b, d_narrow});
    builder.run_weight_gradient(label_, linear_gemm(weight_gradient, type, tokens_, rank, outputs),
                                {parts[index], piece.narrow, builder.gradient(piece.b)});
    builder.run_weight_gradient(label_, linear_gemm(weight_gradient, type, tokens_, inputs_, rank),
                                {d_narrow, piece.own_input.value_or(x), builder.gradient(piece.a)});
    if (piece.mask) {
      builder.hold({*piece.mask});
    }
    if (d_x) {
      const TensorId term = rows(piece.name + ".input_gradient", inputs_);
      builder.run(label_ + ".input_gradient", linear_gemm(input_gradient, type, tokens_, inputs_, rank),
                  {d_narrow, piece.a, term});
      add_to(*d_x, term);
      // The gradient retraces the casts and the dropout.
      builder.scale_traffic(piece.own_input ? 3 : 1);
    }
  }
}

ExpertAdapters::ExpertAdapters(BlockBuilder& builder, const std::string& label, const GroupedGemm& gemm,
                               TensorId weight, bool is_up)
    : builder_(&builder), label_(label + ".lora"), base_(gemm) {
  const BlockShape& shape = builder.shape();
  const int64_t copies = is_up && is_adapted(shape, Projection::expert_gate_and_up) ? 2
                         : is_adapted(shape, is_up ? Projection::expert_gate_up : Projection::expert_down)
                             ? 1
                             : 0;
  rank_ = copies * shape.fine_tuning.lora_rank;
  if (rank_ == 0) {
    return;
  }
  const Tensor base = builder.tensor(weight);
  if (base.shard.parts > 1) {
    builder.beyond_executor("LoRA on experts that ETP splits");
  }
  a_ = builder.adapter(base.name + ".lora.a", {gemm.groups, rank_, gemm.inputs}, {}, weight_deviation, true);
  b_ = builder.adapter(base.name + ".lora.b", {gemm.groups, gemm.outputs, rank_}, {}, second_matrix_deviation,
                       true);
}

GroupedGemm ExpertAdapters::gemm(GemmRole role, int64_t inputs, int64_t outputs) const {
  GroupedGemm own = base_;
  own.product = role;
  own.type = builder_->shape().wide_gemm_type();
  own.inputs = inputs;
  own.outputs = outputs;
  return own;
}

void ExpertAdapters::merge() {
  const Engine* engine = builder_->shape().library->engine;
  if (rank_ == 0 || engine == nullptr || !engine->merges_expert_adapters) {
    return;
  }
  const DataType type = builder_->shape().precision;
  merged_ = builder_->activation("experts.merged_weight", {base_.groups, base_.outputs, base_.inputs});
  builder_->run(label_,
                Gemm{.type = type,
                     .output_type = type,
                     .batch = base_.groups,
                     .m = base_.outputs,
                     .n = base_.inputs,
                     .k = rank_,
                     .accumulate = true},
                {b_, a_, merged_});
}

void ExpertAdapters::forward(TensorId x, TensorId offsets, TensorId y) {
  if (rank_ == 0 || merged_) {
    return;
  }
  BlockBuilder& builder = *builder_;
  narrow_ = builder.activation("experts.lora.narrow", {base_.rows, rank_});
  const TensorId term = builder.activation("experts.lora.output", {base_.rows, base_.outputs});
  builder.run(label_, gemm(GemmRole::output, base_.inputs, rank_), {x, a_, offsets, narrow_});
  builder.run(label_, gemm(GemmRole::output, rank_, base_.outputs), {narrow_, b_, offsets, term});
  add_in_place(builder, label_, y, term);
}

void ExpertAdapters::backward(TensorId x, TensorId offsets, TensorId d_y, TensorId d_x) const {
  using enum GemmRole;
  BlockBuilder& builder = *builder_;
  if (merged_) {
    // Autograd makes the gradient of the whole merged weight, and takes the adapter's from that.
    builder.hold({*merged_});
    const DataType type = builder.shape().precision;
    const TensorId d_merged = builder.activation_like(*merged_, "experts.merged_weight.gradient");
    builder.run(label_, gemm(weight_gradient, base_.inputs, base_.outputs), {d_y, x, offsets, d_merged});
    builder.run_weight_gradient(label_, Gemm{type, type, base_.groups, base_.outputs, rank_, base_.inputs},
                                {d_merged, a_, builder.gradient(b_)});
    builder.run_weight_gradient(label_, Gemm{type, type, base_.groups, rank_, base_.inputs, base_.outputs},
                                {b_, d_merged, builder.gradient(a_)});
  } else if (rank_ > 0) {
    const TensorId d_narrow = builder.activation_like(narrow_, "experts.lora.narrow.gradient");
    const TensorId term = builder.activation_like(d_x, "experts.lora.input_gradient");
    builder.run(label_ + ".input_gradient", gemm(input_gradient, rank_, base_.outputs),
                {d_y, b_, offsets, d_narrow});
    builder.run_weight_gradient(label_, gemm(weight_gradient, rank_, base_.outputs),
                                {d_y, narrow_, offsets, builder.gradient(b_)});
    builder.run_weight_gradient(label_, gemm(weight_gradient, base_.inputs, rank_),
                                {d_narrow, x, offsets, builder.gradient(a_)});
    builder.run(label_ + ".input_gradient", gemm(input_gradient, base_.inputs, rank_),
                {d_narrow, a_, offsets, term});
    add_in_place(builder, label_, d_x, term);
  }
}

}  // namespace plumbline::inline workload
