#pragma once

#include <vector>

#include "workload/blocks/modules/modules.hpp"

namespace plumbline::inline workload {

/// How the TP ranks split a linear layer's weight.
enum class WeightSplit { none, by_output, by_input };

/// LoRA on one linear layer: y += x A^T B^T, for the whole layer or for each part that is a target. The
/// matrix on the split side is split with the weight, so an adapter needs no collective of its own.
class Adapters {
 public:
  /// `inputs` and the layer's outputs are global sizes, and `ranks` split one of them.
  Adapters(BlockBuilder& builder, const Linear& linear, int64_t inputs, WeightSplit split, int64_t ranks);

  /// Whether the backward pass reads x itself, and not a copy of each adapter's own.
  bool needs_input() const;

  /// Adds to y in place.
  void forward(TensorId x, TensorId y);
  /// Adds to d_x in place, if there is one.
  void backward(TensorId x, TensorId d_y, std::optional<TensorId> d_x) const;

 private:
  struct Piece {
    /// This rank's columns in each group.
    int64_t width = 0;
    bool is_adapted = false;
    std::string name;
    TensorId a = 0;
    TensorId b = 0;
    /// x A^T, and the copy of x that it was made from, if there is one.
    TensorId narrow = 0;
    std::optional<TensorId> own_input;
    std::optional<TensorId> mask;
  };

  TensorId rows(const std::string& name, int64_t columns) const;
  /// Returns each piece's columns of `whole`.
  std::vector<TensorId> split(TensorId whole) const;
  void join(const std::vector<TensorId>& pieces, TensorId whole) const;
  void add_to(TensorId sum, TensorId term) const;
  void forward_piece(Piece& piece, TensorId x, TensorId y);

  BlockBuilder* builder_;
  std::string label_;
  int64_t inputs_ = 0;
  int64_t groups_ = 1;
  int64_t tokens_ = 0;
  /// It is empty if nothing is adapted.
  std::vector<Piece> pieces_;
};

/// LoRA on a GEMM of the routed experts, each of which has its own adapter.
class ExpertAdapters {
 public:
  /// `gemm` is the experts' forward one.
  ExpertAdapters(BlockBuilder& builder, const std::string& label, const GroupedGemm& gemm, TensorId weight,
                 bool is_up);

  /// These come before and after the experts' own GEMM.
  void merge();
  void forward(TensorId x, TensorId offsets, TensorId y);
  /// This follows the experts' input gradient.
  void backward(TensorId x, TensorId offsets, TensorId d_y, TensorId d_x) const;

 private:
  GroupedGemm gemm(GemmRole role, int64_t inputs, int64_t outputs) const;

  BlockBuilder* builder_;
  std::string label_;
  GroupedGemm base_;
  int64_t rank_ = 0;
  TensorId a_ = 0;
  TensorId b_ = 0;
  TensorId narrow_ = 0;
  std::optional<TensorId> merged_;
};

/// The GEMM of y[tokens, outputs] = x[tokens, inputs] weight[outputs, inputs]^T in one of its three roles.
Gemm linear_gemm(GemmRole role, DataType type, int64_t tokens, int64_t inputs, int64_t outputs);

}  // namespace plumbline::inline workload
