#include "frameworks/megatron/layer_pattern.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.hpp"

namespace plumbline::inline frameworks {
namespace {

/// Parses a pattern into a string of '0' and '1', and stops once a list is longer than the model.
class PatternReader {
 public:
  PatternReader(std::string_view text, int64_t layers) : rest_(text), layers_(layers) {}

  std::optional<std::string> whole() {
    std::string list = sum();
    return is_sound_ && rest_.empty() && std::ssize(list) == layers_ ? std::optional(list) : std::nullopt;
  }

 private:
  bool take(char symbol) {
    const bool is_next = is_sound_ && rest_.starts_with(symbol);
    rest_.remove_prefix(is_next ? 1 : 0);
    return is_next;
  }

  void require(bool holds) { is_sound_ = is_sound_ && holds; }

  int64_t count() {
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of(decimal_digits));
    rest_.remove_prefix(digits.size());
    const int64_t value = to_integer(digits).value_or(-1);
    require(value >= 0 && value <= layers_);
    return is_sound_ ? value : 0;
  }

  std::string repeated(const std::string& list, int64_t times) {
    require(std::ssize(list) * times <= layers_);
    std::string all;
    for (int64_t turn = 0; is_sound_ && !list.empty() && turn < times; ++turn) {
      all += list;
    }
    return all;
  }

  std::string operand() {
    constexpr int deepest = 20;
    require(++depth_ <= deepest);
    std::string list;
    if (take('(')) {
      list = sum();
      require(take(')'));
    } else if (take('[')) {
      for (bool more = true; more && !rest_.starts_with(']'); more = take(',')) {
        list += count() == 0 ? '0' : '1';
      }
      require(take(']'));
    } else {
      const int64_t times = count();
      require(take('*'));
      list = is_sound_ ? repeated(operand(), times) : "";
    }
    --depth_;
    return list;
  }

  std::string sum() {
    std::string all;
    for (bool more = true; more; more = take('+')) {
      std::string list = operand();
      while (take('*')) {
        list = repeated(list, count());
      }
      all += list;
      require(std::ssize(all) <= layers_);
    }
    return all;
  }

  std::string_view rest_;
  int64_t layers_;
  bool is_sound_ = true;
  int depth_ = 0;
};

std::string runs_of(std::string_view list) {
  std::vector<std::string> runs;
  while (!list.empty()) {
    const size_t length = std::min(list.find_first_not_of(list[0]), list.size());
    runs.push_back(length == 1 ? fmt::format("[{}]", list[0]) : fmt::format("[{}]*{}", list[0], length));
    list.remove_prefix(length);
  }
  return join(runs, "+");
}

}  // namespace

std::optional<std::vector<int64_t>> picked_layers(std::string_view pattern, int64_t layers) {
  const auto list = PatternReader(pattern, layers).whole();
  if (!list) {
    return std::nullopt;
  }
  std::vector<int64_t> picked;
  for (size_t at = list->find('1'); at != std::string::npos; at = list->find('1', at + 1)) {
    picked.push_back(static_cast<int64_t>(at));
  }
  return picked;
}

std::string layer_pattern(const std::vector<int64_t>& picked, int64_t layers) {
  std::string list(layers, '0');
  for (const int64_t layer : picked) {
    list.at(layer) = '1';
  }
  std::string shortest = "(" + runs_of(list) + ")";
  constexpr size_t longest_period = 16;
  for (size_t period = 2; period <= std::min(longest_period, list.size() / 2); ++period) {
    if (std::equal(list.begin() + static_cast<ptrdiff_t>(period), list.end(), list.begin())) {
      const std::string rest = runs_of(list.substr(0, list.size() % period));
      const std::string periodic = fmt::format("({})*{}{}{}", runs_of(list.substr(0, period)),
                                               list.size() / period, rest.empty() ? "" : "+", rest);
      shortest = periodic.size() < shortest.size() ? periodic : shortest;
    }
  }
  return shortest;
}

}  // namespace plumbline::inline frameworks
