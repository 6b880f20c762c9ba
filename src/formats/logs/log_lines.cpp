#include "formats/logs/log_lines.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"
#include "core/files/input_text.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline::inline formats {
namespace {

/// The parsed lines take about ten times the memory of their text.
constexpr int64_t most_lines = 1'000'000;
constexpr int64_t most_words = 8'000'000;

/// Turns tabs, comment marks and the bars of Markdown tables into spaces.
std::string with_plain_spaces(std::string_view line) {
  std::string plain = without_colours(line);
  std::ranges::replace_if(
      plain, [](char letter) { return std::string_view("\t\f\v#|").find(letter) != npos; }, ' ');
  return plain;
}

/// The length of the tag that starts here: Open MPI's "[1,0]<stdout>:", torchrun's "[default0]:" or MPICH's
/// "[0] ". 0 if there is none.
size_t bracket_tag_length(std::string_view text) {
  constexpr size_t longest_tag = 128;
  const size_t close = text.substr(0, longest_tag).find_first_of("[]", 1);
  if (!text.starts_with('[') || close == npos || text[close] != ']') {
    return 0;
  }
  for (const std::string_view end : {"]<stdout>:", "]<stderr>:", "]:"}) {
    if (text.substr(close).starts_with(end)) {
      return close + end.size();
    }
  }
  return to_integer(text.substr(1, close - 1)) && text.substr(close).starts_with("] ") ? close + 2 : 0;
}

/// A launcher tags every piece of output that it reads, so a row that was written in pieces has tags inside.
void drop_bracket_tags(std::string& line) {
  // A date may come before Open MPI's tag.
  const size_t stream = std::min(line.find("<stdout>:"), line.find("<stderr>:"));
  const size_t first_end = stream != npos ? line.find(':', stream) + 1 : bracket_tag_length(line);
  if (first_end == 0) {
    return;
  }
  std::string kept;
  for (size_t at = first_end; at < line.size();) {
    // PARAM prints lists such as "src_ranks=[0] ".
    const size_t tag =
        line[at] == '[' && line[at - 1] != '=' ? bracket_tag_length(std::string_view(line).substr(at)) : 0;
    kept += tag > 0 ? ' ' : line[at];
    at += std::max<size_t>(tag, 1);
  }
  line = std::move(kept);
}

/// A label such as srun's " 0: " may be repeated before the host name of an NCCL message, directly after the
/// row's last number. It is as wide as the line's own label, and differs only in its digits.
void drop_second_label(std::string& line) {
  constexpr size_t longest_label = 128;
  const size_t host = line.rfind(' ') + 1;
  const auto is_alike = [](char left, char right) {
    const auto is_figure = [](char letter) { return letter == ' ' || decimal_digits.find(letter) != npos; };
    return left == right || (is_figure(left) && is_figure(right));
  };
  for (size_t width = std::min(host / 2, longest_label); width > 0; --width) {
    const std::string_view label = std::string_view(line).substr(0, width);
    if (label.find(':') != npos &&
        std::ranges::equal(label, std::string_view(line).substr(host - width, width), is_alike)) {
      line.replace(host - width, width, " ");
      return;
    }
  }
}

/// NCCL writes "HOST:PID:THREAD [DEVICE] NCCL INFO ..." wherever the cursor is, even inside a row.
bool drop_nccl_message(std::string& line) {
  const size_t message = std::min(line.find("NCCL INFO"), line.find("NCCL WARN"));
  if (message == npos) {
    return false;
  }
  const size_t thread = line.rfind(':', line.rfind('[', message));
  const size_t process = thread == npos || thread == 0 ? npos : line.rfind(':', thread - 1);
  line.resize(process < message ? process : 0);
  return true;
}

}  // namespace

std::optional<size_t> LogLine::position(std::string_view word) const {
  const auto found = std::find(words.begin(), words.end(), word);
  return found == words.end() ? std::nullopt : std::optional<size_t>(found - words.begin());
}

std::string LogLine::after(std::string_view phrase, std::string_view stops) const {
  const size_t found = text.find(phrase);
  const size_t start = found == npos ? npos : text.find_first_not_of(' ', found + phrase.size());
  return start == npos ? "" : text.substr(start, text.find_first_of(stops, start) - start);
}

std::vector<LogLine> clean_lines(std::string_view text, const std::string& file) {
  std::vector<LogLine> lines;
  int64_t kept_words = 0;
  for_each_line(text, file, [&](int64_t number, std::string_view line) {
    std::string plain = with_plain_spaces(line);
    const bool interrupted = drop_nccl_message(plain);
    drop_bracket_tags(plain);
    if (interrupted) {
      drop_second_label(plain);
    }
    std::vector<std::string> words = split(plain, ' ');
    // A message on a line of its own leaves only its host, and a large job writes millions.
    if (words.size() <= (interrupted ? 2 : 0)) {
      return;
    }
    kept_words += std::ssize(words);
    if (std::ssize(lines) == most_lines || kept_words > most_words) {
      throw InputError(
          "{} has more than {} lines or {} words besides NCCL's messages, the limit; cut out the benchmarks' "
          "output",
          file, format_count(most_lines), format_count(most_words));
    }
    words.shrink_to_fit();
    std::string joined = join(words, " ");
    lines.push_back({number, std::move(words), std::move(joined), interrupted});
  });
  return lines;
}

Printed Printed::into(double amount) const {
  if (value <= error) {
    return {0, std::numeric_limits<double>::infinity()};
  }
  return {amount / value, amount / (value - error) - amount / value};
}

bool Printed::agrees_with(const Printed& other, double share) const {
  return std::abs(value - other.value) <= error + other.error + share * value;
}

std::optional<Printed> to_printed(std::string_view word) {
  const auto value = to_number(word);
  // Beyond these, a time or a rate that is worked out from it could become 0 or infinite.
  if (!value || std::signbit(*value) || (*value != 0 && (*value < 1e-18 || *value > 1e18))) {
    return std::nullopt;
  }
  const size_t mark = std::min(word.find_first_of("eE"), word.size());
  const size_t point = word.find('.');
  const double decimals = point == npos ? 0 : static_cast<double>(mark - point - 1);
  const double power = to_number("1" + std::string(word.substr(mark))).value_or(1);
  return Printed{*value, power * std::pow(10, -decimals) / 2};
}

double finer_seconds(const Printed& time, const Printed& rate, double amount) {
  constexpr double fine_enough = 0.0005;
  const bool rate_is_finer =
      rate.value > 0 && time.relative_error() > fine_enough && rate.relative_error() < time.relative_error();
  return rate_is_finer ? amount / rate.value : time.value;
}

}  // namespace plumbline::inline formats
