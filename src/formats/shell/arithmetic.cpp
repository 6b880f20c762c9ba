#include "formats/shell/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/text.hpp"

namespace plumbline {
namespace {

using Number = std::optional<int64_t>;

struct BinaryOperator {
  std::string_view symbol;
  int precedence;
  Number (*apply)(int64_t, int64_t);
};

Number sum(int64_t left, int64_t right) {
  int64_t result = 0;
  return __builtin_add_overflow(left, right, &result) ? Number() : result;
}

Number difference(int64_t left, int64_t right) {
  int64_t result = 0;
  return __builtin_sub_overflow(left, right, &result) ? Number() : result;
}

Number product(int64_t left, int64_t right) {
  int64_t result = 0;
  return __builtin_mul_overflow(left, right, &result) ? Number() : result;
}

Number power(int64_t base, int64_t exponent) {
  Number result = exponent >= 0 && exponent < 64 ? Number(1) : Number();
  for (int64_t step = 0; result && step < exponent; ++step) {
    result = product(*result, base);
  }
  return result;
}

bool can_divide(int64_t left, int64_t right) {
  return right != 0 && left != std::numeric_limits<int64_t>::min();
}

Number truth(bool holds) { return holds ? 1 : 0; }

constexpr int power_precedence = 7;

/// A symbol stands before those that it starts with.
constexpr auto operators = std::to_array<BinaryOperator>({
    {"||", 1, [](int64_t a, int64_t b) { return truth(a != 0 || b != 0); }},
    {"&&", 2, [](int64_t a, int64_t b) { return truth(a != 0 && b != 0); }},
    {"==", 3, [](int64_t a, int64_t b) { return truth(a == b); }},
    {"!=", 3, [](int64_t a, int64_t b) { return truth(a != b); }},
    {"<=", 4, [](int64_t a, int64_t b) { return truth(a <= b); }},
    {">=", 4, [](int64_t a, int64_t b) { return truth(a >= b); }},
    {"<", 4, [](int64_t a, int64_t b) { return truth(a < b); }},
    {">", 4, [](int64_t a, int64_t b) { return truth(a > b); }},
    {"+", 5, sum},
    {"-", 5, difference},
    {"**", power_precedence, power},
    {"*", 6, product},
    {"/", 6, [](int64_t a, int64_t b) { return can_divide(a, b) ? Number(a / b) : Number(); }},
    {"%", 6, [](int64_t a, int64_t b) { return can_divide(a, b) ? Number(a % b) : Number(); }},
});

class Calculator {
 public:
  explicit Calculator(std::string_view text) : rest_(text) {}

  Number whole() {
    const Number value = expression(0);
    skip_blanks();
    return rest_.empty() ? value : Number();
  }

 private:
  void skip_blanks() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size())); }

  bool take(std::string_view symbol) {
    skip_blanks();
    const bool is_next = rest_.starts_with(symbol);
    rest_.remove_prefix(is_next ? symbol.size() : 0);
    return is_next;
  }

  Number operand() {
    if (take("(")) {
      const Number value = expression(0);
      return take(")") ? value : Number();
    }
    if (const bool negates = take("-"); negates || take("!")) {
      const Number value = operand();
      return value ? (negates ? difference(0, *value) : truth(*value == 0)) : value;
    }
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of(decimal_digits));
    rest_.remove_prefix(digits.size());
    // To the shell a leading zero means octal.
    return digits.size() > 1 && digits[0] == '0' ? Number() : to_integer(digits);
  }

  Number expression(int least_precedence) {
    Number left = operand();
    while (left) {
      skip_blanks();
      const auto* next = std::find_if(operators.begin(), operators.end(), [&](const BinaryOperator& entry) {
        return rest_.starts_with(entry.symbol);
      });
      if (next == operators.end() || next->precedence < least_precedence) {
        break;
      }
      take(next->symbol);
      const Number right = expression(std::min(next->precedence + 1, power_precedence));
      left = right ? next->apply(*left, *right) : right;
    }
    return left;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<int64_t> shell_arithmetic(std::string_view text) {
  // This also bounds the recursion.
  constexpr size_t longest = 1000;
  return text.size() <= longest ? Calculator(text).whole() : std::nullopt;
}

}  // namespace plumbline
