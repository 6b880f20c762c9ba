#pragma once

#include "backend/cpu/kernels.hpp"

// The kernels that can run a GEMM, and the choice between them.

namespace plumbline::cpu {

enum class GemmKernel {
  thin,     ///< ours, for at most four rows or columns
  blocked,  ///< ours, for any fp32 GEMM
  sgemm,    ///< oneDNN's, for any fp32 GEMM
  matmul,   ///< oneDNN's primitive, which alone has the 16-bit types
};

/// The choice depends only on the GEMM and the instruction set.
GemmKernel choose_kernel(const Gemm& gemm);

/// `kernel` must be able to run `gemm`, none of whose sizes is 0.
Routine prepare_with(GemmKernel kernel, const Gemm& gemm, Team team);

struct GemmOperands {
  const float* a;
  const float* b;
  /// This is null if there is no bias.
  const float* bias;
  float* c;
};

bool suits_thin_gemm(const Gemm& gemm);
Routine prepare_thin_gemm(const Gemm& gemm, Team team);

/// The result is the same, bit for bit, for any number of threads.
void run_blocked_gemm(const Gemm& gemm, const GemmOperands& operands, Team team);

/// Multiplies one matrix of a batch, without its bias. Inside a team's work it stays on the calling thread.
/// Returns false if oneDNN ran out of memory.
bool run_sgemm(const Gemm& gemm, const GemmOperands& operands);

Routine prepare_matmul(const Gemm& gemm, Team team);

}  // namespace plumbline::cpu
