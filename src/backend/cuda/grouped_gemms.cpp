// The experts' grouped GEMMs, through cuBLAS.

#include <algorithm>
#include <limits>
#include <vector>

#include "backend/cuda/cublas_terms.hpp"
#include "backend/cuda/routines.hpp"
#include "core/error.hpp"

namespace plumbline::cuda {
namespace {

struct BlasLibrary {
  BlasLibrary() {
    cublasHandle_t created = nullptr;
    check(cublasCreate(&created), "start");
    handle.reset(created);
    check(cublasSetMathMode(created, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "start");
  }

  Owned<cublasHandle_t, cublasDestroy> handle;
};

/// The groups that have rows, as the library's parallel arrays.
struct Groups {
  std::vector<int> m, n, k;
  std::vector<int> first_rows, second_rows;
  std::vector<void*> first, second, result;

  size_t count() const { return m.size(); }
};

class GroupedGemms {
 public:
  GroupedGemms(const GroupedGemm& gemm, Gpu& gpu)
      : gemm_(gemm),
        column_major_(group_gemm(gemm, 0, 0, 1).gemm),
        library_(gpu.shared<BlasLibrary>().handle.get()),
        multiprocessors_(gpu.properties().multiProcessorCount),
        offsets_(gemm.groups + 1),
        device_addresses_(gpu.scratch(3 * gemm.groups * 8)) {}

  void run(Call& call) {
    auto* const a = call.next<std::byte>();
    auto* const b = call.next<std::byte>();
    const void* device_offsets = call.next();
    const int32_t* offsets = call.scalars.host_offsets;
    if (offsets == nullptr) {
      call.stream.copy_and_wait(offsets_.data(), device_offsets, std::ssize(offsets_) * 4);
      offsets = offsets_.data();
    }
    const Groups groups = list_groups(offsets, a, b, call.next<std::byte>());
    // Setting the stream also resets the workspace.
    check(cublasSetStream(library_, call.stream.handle()), "take a stream");
    check(cublasSetWorkspace(library_, call.stream.workspace(), CudaStream::workspace_bytes),
          "take a workspace");
    // The grouped call needs a result of the operands' type, and faults on misaligned matrices.
    const bool is_aligned =
        call.alignment() >= 16 && (gemm_.inputs | gemm_.outputs) * element_bytes(gemm_.type) % 16 == 0;
    if (groups.count() > 1 && is_aligned && column_major_.result.type == column_major_.first.type &&
        !fills_gpu(groups)) {
      run_together(groups, call.stream);
    } else {
      run_one_by_one(groups);
    }
  }

 private:
  static constexpr float alpha = 1;

  /// If each GEMM fills the GPU alone, grouping gains nothing and would forgo the library's best kernels.
  bool fills_gpu(const Groups& groups) const {
    constexpr double tile_elements = 128 * 256;
    double elements = 0;
    for (size_t i = 0; i < groups.count(); ++i) {
      elements += static_cast<double>(groups.m[i]) * groups.n[i];
    }
    return elements / static_cast<double>(groups.count()) >= multiprocessors_ * tile_elements;
  }

  Groups list_groups(const int32_t* offsets, std::byte* a, std::byte* b, std::byte* c) const {
    Groups groups;
    for (int64_t group = 0; group < gemm_.groups; ++group) {
      if (offsets[group] < 0 || offsets[group] > offsets[group + 1] || offsets[group + 1] > gemm_.rows) {
        throw RunError("the offsets of a grouped GEMM leave its {} rows at group {}", gemm_.rows, group);
      }
      if (offsets[group] == offsets[group + 1]) {
        continue;
      }
      const GroupGemm own = group_gemm(gemm_, group, offsets[group], offsets[group + 1]);
      const ColumnMajorGemm column_major(own.gemm);
      groups.m.push_back(static_cast<int>(column_major.result.rows));
      groups.n.push_back(static_cast<int>(column_major.result.columns));
      groups.k.push_back(static_cast<int>(own.gemm.k));
      groups.first_rows.push_back(static_cast<int>(column_major.first.rows));
      groups.second_rows.push_back(static_cast<int>(column_major.second.rows));
      groups.first.push_back(b + own.b_start * element_bytes(gemm_.type));
      groups.second.push_back(a + own.a_start * element_bytes(gemm_.type));
      groups.result.push_back(c + own.c_start * element_bytes(own.gemm.output_type));
    }
    return groups;
  }

  void run_together(const Groups& groups, CudaStream& stream) {
    const size_t count = groups.count();
    std::vector<void*> addresses = groups.first;
    addresses.insert(addresses.end(), groups.second.begin(), groups.second.end());
    addresses.insert(addresses.end(), groups.result.begin(), groups.result.end());
    // The matrices' addresses are read on the device, and all else on the host.
    if (addresses != uploaded_addresses_) {
      stream.copy_and_wait(device_addresses_.get(), static_cast<const void*>(addresses.data()),
                           std::ssize(addresses) * 8);
      uploaded_addresses_ = std::move(addresses);
    }
    auto* const on_device = static_cast<void**>(device_addresses_.get());
    check(
        cublasGemmGroupedBatchedEx(
            library_, std::vector(count, column_major_.first.operation).data(),
            std::vector(count, column_major_.second.operation).data(), groups.m.data(), groups.n.data(),
            groups.k.data(), std::vector(count, alpha).data(), on_device, column_major_.first.type,
            groups.first_rows.data(), on_device + count, column_major_.second.type, groups.second_rows.data(),
            std::vector(count, column_major_.beta).data(), on_device + 2 * count, column_major_.result.type,
            groups.m.data(), static_cast<int>(count), std::vector(count, 1).data(), column_major_.arithmetic),
        "run a grouped GEMM");
  }

  void run_one_by_one(const Groups& groups) const {
    for (size_t i = 0; i < groups.count(); ++i) {
      check(
          cublasGemmEx(library_, column_major_.first.operation, column_major_.second.operation, groups.m[i],
                       groups.n[i], groups.k[i], &alpha, groups.first[i], column_major_.first.type,
                       groups.first_rows[i], groups.second[i], column_major_.second.type,
                       groups.second_rows[i], &column_major_.beta, groups.result[i],
                       column_major_.result.type, groups.m[i], column_major_.arithmetic, CUBLAS_GEMM_DEFAULT),
          "run a GEMM");
    }
  }

  GroupedGemm gemm_;
  /// Holds the types and transposes, which all groups share.
  ColumnMajorGemm column_major_;
  cublasHandle_t library_;
  int multiprocessors_;
  std::vector<int32_t> offsets_;
  Scratch device_addresses_;
  std::vector<void*> uploaded_addresses_;
};

}  // namespace

Routine prepare(const GroupedGemm& gemm, Gpu& gpu) {
  if (std::max({gemm.inputs, gemm.outputs, gemm.groups}) > std::numeric_limits<int>::max()) {
    throw Unsupported("cuBLAS takes no grouped GEMM with a size beyond 32 bits");
  }
  return [gemms = std::make_shared<GroupedGemms>(gemm, gpu)](Call& call) { gemms->run(call); };
}

}  // namespace plumbline::cuda
