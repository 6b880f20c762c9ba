#include "transformer/block_case.hpp"

#include "compute/output_checks.hpp"
#include "core/counts.hpp"
#include "transformer/executor.hpp"

namespace plumbline::inline transformer {
namespace {

class BlockWork : public TimedWork {
 public:
  BlockWork(const Block& block, Pass pass, const CaseContext& context)
      : pass_(pass),
        context_(context),
        parameters_(context.device, context.stream, 0, 0),
        executor_(block, context.device, context.stream),
        instance_(executor_.instantiate(parameters_, "")),
        random_rows_(context.device.memory().allocate(rows().bytes())) {
    context.device.fill_random(context.stream, random_rows_.data(), shard_fill(rows(), 0, 0, 0, 1));
  }

  // A pass consumes its input, and the backward pass also consumes the saved activations.
  bool needs_set_up() const override { return true; }
  void set_up() override {
    kept_ = {};
    passed_on_ = {};
    if (pass_ == Pass::backward) {
      executor_.forward(instance_, {}, fresh_rows(), kept_);
    }
    passed_on_ = fresh_rows();
  }

  void run() override {
    passed_on_ = pass_ == Pass::forward ? executor_.forward(instance_, {}, std::move(passed_on_), kept_)
                                        : executor_.backward(instance_, {}, std::move(passed_on_), kept_);
  }

  std::optional<std::string> find_error() override {
    return find_non_finite({"the result", rows().type, rows().elements()}, passed_on_.data(), context_);
  }

 private:
  /// The input, the output and their gradients all have this shape.
  const Tensor& rows() const { return executor_.block().tensors[executor_.block().output]; }

  Buffer fresh_rows() {
    Buffer copy = context_.device.memory().allocate(random_rows_.bytes());
    context_.device.copy(context_.stream, copy.data(), random_rows_.data(), copy.bytes());
    return copy;
  }

  Pass pass_;
  CaseContext context_;
  Parameters parameters_;
  Executor executor_;
  BlockInstance instance_;
  Buffer random_rows_;
  Executor::Activations kept_;
  Buffer passed_on_;
};

}  // namespace

Case block_case(std::function<Block()> describe_block, Pass pass, Measurement record) {
  const Block block = describe_block();
  record.family = family::composite;
  record.check = "finite";
  for (const Operation& operation : pass == Pass::forward ? block.forward : block.backward) {
    if (const auto* kernel = std::get_if<Kernel>(&operation.work)) {
      const KernelFacts facts = describe(*kernel);
      record.flops = checked_sum({record.flops, facts.flops});
      record.bytes = checked_sum({record.bytes, facts.bytes});
    }
  }
  const BlockMemory activations = block_memory(block);
  int64_t memory_bytes =
      checked_sum({block.tensors[block.output].bytes(),
                   std::max(activations.forward_peak_bytes,
                            pass == Pass::backward ? activations.backward_peak_bytes : 0)});
  for (const Tensor& tensor : block.tensors) {
    memory_bytes = checked_sum({memory_bytes, tensor.role == Role::activation ? 0 : tensor.bytes()});
  }
  return {std::move(record), memory_bytes,
          [describe_block = std::move(describe_block), pass](const CaseContext& context) {
            return std::make_unique<BlockWork>(describe_block(), pass, context);
          }};
}

}  // namespace plumbline::inline transformer
