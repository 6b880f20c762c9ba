#include "workload/operations/kernel_facts.hpp"

#include <fmt/core.h>

#include "core/counts.hpp"
#include "core/text.hpp"
#include "workload/operations/facts_builder.hpp"

namespace plumbline::inline workload {

KernelFacts describe(const Kernel& kernel) {
  return std::visit([](const auto& kind) { return facts_of(kind); }, kernel);
}

int64_t Operand::bytes() const { return checked_product({elements, element_bytes(type)}); }

int64_t KernelFacts::operand_bytes() const {
  int64_t total = 0;
  for (const Operand& operand : operands) {
    total = checked_sum({total, operand.bytes()});
  }
  return total;
}

std::string to_string(const std::vector<Dimension>& shape) {
  std::string text;
  for (const Dimension& dimension : shape) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", dimension.name, dimension.size);
  }
  return text;
}

std::vector<Dimension> parse_shape(std::string_view text) {
  std::vector<Dimension> shape;
  for (const std::string& piece : split(text, ' ')) {
    const std::vector<std::string> sides = split(piece, '=');
    if (const auto size = sides.size() == 2 ? to_integer(sides[1]) : std::nullopt) {
      shape.push_back({sides[0], *size});
    }
  }
  return shape;
}

std::string_view to_string(Pass pass) { return pass == Pass::forward ? "forward" : "backward"; }

}  // namespace plumbline::inline workload
