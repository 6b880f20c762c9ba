#include "core/data_type.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/text.hpp"

namespace plumbline::inline core {
namespace {

struct TypeFacts {
  int64_t bytes;
  std::array<std::string_view, 3> names;
};

// The rows are in the order of DataType's values.
constexpr std::array<TypeFacts, 9> type_facts{{
    {8, {"fp64", "float64", "double"}},
    {4, {"fp32", "float32", "float"}},
    {4, {"tf32"}},
    {2, {"fp16", "float16", "half"}},
    {2, {"bf16", "bfloat16"}},
    {1, {"fp8", "f8e4m3"}},
    {8, {"int64", "long"}},
    {4, {"int32", "int"}},
    {1, {"uint8", "byte"}},
}};

}  // namespace

int64_t element_bytes(DataType type) { return type_facts.at(static_cast<size_t>(type)).bytes; }

std::string_view to_string(DataType type) { return type_facts.at(static_cast<size_t>(type)).names[0]; }

DataType gemm_type(DataType type) {
  return type == DataType::fp8 ? DataType::bf16 : type == DataType::tf32 ? DataType::fp32 : type;
}

DataType parse_data_type(std::string_view name) {
  std::vector<std::string> known;
  for (size_t index = 0; index < type_facts.size(); ++index) {
    const auto& names = type_facts[index].names;
    if (!name.empty() && std::find(names.begin(), names.end(), lower_case(name)) != names.end()) {
      return static_cast<DataType>(index);
    }
    known.emplace_back(names[0]);
  }
  throw InputError("unknown data type '{}'; {}", name, suggest_among(name, known));
}

}  // namespace plumbline::inline core
