#pragma once

#include <optional>
#include <string>

#include "harness/case.hpp"

// Checks that are quick at any size, for benchmarks. The test suite compares whole outputs.

namespace plumbline {

/// Random values for an operand, seeded by its name, so that the host can work any of them out again.
RandomFill operand_fill(const Operand& operand);

/// What fill_operand gives slots or offsets.
std::vector<int32_t> arrangement_of(const Operand& operand);

/// Poison for an operand that is only written; else valid random contents, slots and offsets included.
void fill_operand(const Operand& operand, void* data, const CaseContext& context);

/// Compares a spread of the entries of `c`, after one call on fill_operand's values, with fp64 sums.
std::optional<std::string> find_gemm_error(const Gemm& gemm, const void* c, const CaseContext& context);
/// The same, with entries of every group.
std::optional<std::string> find_gemm_error(const GroupedGemm& gemm, const void* result,
                                           const CaseContext& context);

/// Looks for NaN, infinity, poison and indices out of range, in stretches from the start of an output to its
/// end.
std::optional<std::string> find_non_finite(const Operand& operand, const void* data,
                                           const CaseContext& context);

}  // namespace plumbline
