#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "backend/device.hpp"
#include "backend/reference/tensors.hpp"

namespace plumbline {

struct BackEnd {
  std::string name;
  /// Throws Unsupported where this machine lacks it.
  std::function<std::unique_ptr<Device>()> open;
  /// Whether operands lie as the pool aligns them.
  bool aligned = false;
};

inline void PrintTo(const BackEnd& back_end, std::ostream* out) { *out << back_end.name; }

/// The suite that every back end passes. It reaches device memory only through the Device.
class BackEndTest : public testing::TestWithParam<BackEnd> {
 protected:
  /// About 170 roundings of fp32.
  static constexpr double usual_tolerance = 1e-5;
  static constexpr KernelScalars usual_scalars{.seed = 77,
                                               .first_token = (int64_t{1} << 33) + 5,
                                               .gradient_scale = 0.125F,
                                               .learning_rate = 0.05F,
                                               .step = 3};

  void SetUp() override;

  /// Empty if the device gives the reference's results twice over, bit for bit alike, and changes nothing
  /// else. Operands lie between guards, off every wider alignment unless the back end is `aligned`, and
  /// outputs start as NaN.
  std::string fault(const Kernel& kernel, const reference::Tensors& inputs,
                    const KernelScalars& scalars = usual_scalars, double tolerance = usual_tolerance);

  /// The same, for a kernel that was prepared in another way.
  std::string fault(PreparedKernel& prepared, const Kernel& kernel, const reference::Tensors& inputs,
                    const KernelScalars& scalars = usual_scalars, double tolerance = usual_tolerance);

  /// The same, on random inputs.
  std::string fault(const Kernel& kernel, const KernelScalars& scalars = usual_scalars);

  /// The operands after one run.
  reference::Tensors results(const Kernel& kernel, const reference::Tensors& inputs,
                             const KernelScalars& scalars = usual_scalars);

  /// Each operand's bytes after a run, with its guards.
  std::vector<std::vector<std::byte>> run_guarded(PreparedKernel& prepared, const KernelFacts& facts,
                                                  const reference::Tensors& inputs,
                                                  const KernelScalars& scalars);

  /// A GPU has it only in 16 bits, and has tests of its own for that.
  bool has_fp32_attention() const { return device->info().kind != "gpu"; }

  std::vector<std::byte> download(const Buffer& buffer);

  std::unique_ptr<Device> device;
  std::unique_ptr<Stream> stream;
};

/// Random inputs, with the forward pass's results where the backward pass relies on them.
reference::Tensors consistent_operands(const Kernel& kernel, const KernelScalars& scalars);

}  // namespace plumbline
