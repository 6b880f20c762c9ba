#include "compute/kernel_case.hpp"

#include <algorithm>

#include "compute/output_checks.hpp"
#include "profile/keys.hpp"

namespace plumbline {
namespace {

class KernelWork : public TimedWork {
 public:
  KernelWork(const Kernel& kernel, const CaseContext& context)
      : kernel_(kernel),
        context_(context),
        operands_(describe(kernel).operands),
        prepared_(context.device.prepare(kernel)) {
    for (const Operand& operand : operands_) {
      void* address = buffers_.emplace_back(context.device.memory().allocate(operand.bytes())).data();
      addresses_.push_back(address);
      fill_operand(operand, address, context);
      if (operand.content == Content::offsets) {
        offsets_ = arrangement_of(operand);
      }
    }
  }

  void run() override { prepared_->run(context_.stream, addresses_, {.host_offsets = offsets_.data()}); }
  bool is_recorded_in_batches() const override { return prepared_->may_be_recorded(); }
  std::string caveat() const override { return prepared_->caveat(); }

  std::vector<const Buffer*> buffers() const override {
    std::vector<const Buffer*> all(buffers_.size());
    std::ranges::transform(buffers_, all.begin(), [](const Buffer& buffer) { return &buffer; });
    return all;
  }

  std::optional<std::string> find_error() override {
    if (const auto* gemm = std::get_if<Gemm>(&kernel_)) {
      if (auto error = find_product_error(*gemm, addresses_.back(), context_)) {
        return error;
      }
    }
    if (const auto* gemm = std::get_if<GroupedGemm>(&kernel_)) {
      if (auto error = find_product_error(*gemm, addresses_.back(), context_)) {
        return error;
      }
    }
    for (size_t index = 0; index < operands_.size(); ++index) {
      if (operands_[index].access != Access::read) {
        if (auto error = find_non_finite(operands_[index], addresses_[index], context_)) {
          return error;
        }
      }
    }
    return std::nullopt;
  }

 private:
  Kernel kernel_;
  CaseContext context_;
  std::vector<Operand> operands_;
  std::unique_ptr<PreparedKernel> prepared_;
  std::vector<Buffer> buffers_;
  std::vector<void*> addresses_;
  std::vector<int32_t> offsets_;
};

}  // namespace

Case kernel_case(const Kernel& kernel, const DeviceInfo& device) {
  const KernelFacts facts = describe(kernel);
  Case planned{
      kernel_record(facts, device.name, device.threads), facts.operand_bytes(),
      [kernel](const CaseContext& context) { return std::make_unique<KernelWork>(kernel, context); }};
  planned.record.pass = to_string(Pass::forward);
  const bool is_product = std::holds_alternative<Gemm>(kernel) || std::holds_alternative<GroupedGemm>(kernel);
  planned.record.check = is_product ? "reference" : "finite";
  return planned;
}

}  // namespace plumbline
