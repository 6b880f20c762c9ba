#include "core/cli/arguments.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline::inline core {
namespace {

int64_t read_integer(const std::string& name, const std::string& word, int64_t least, int64_t most) {
  const auto value = to_integer(word);
  if (!value || *value < least || *value > most) {
    throw InputError("{} takes a whole number from {} to {}, not '{}'", dashed(name), least, most, word)
        .about({name});
  }
  return *value;
}

std::string read_choice(const std::string& name, const std::string& word,
                        const std::vector<std::string>& allowed) {
  const auto folded = [](const std::string& spelling) {
    std::string lower = lower_case(spelling);
    std::replace(lower.begin(), lower.end(), '-', '_');
    return lower;
  };
  for (const std::string& candidate : allowed) {
    if (folded(candidate) == folded(word)) {
      return candidate;
    }
  }
  throw InputError("{} does not take '{}'; {}", dashed(name), word, suggest_among(word, allowed))
      .about({name});
}

}  // namespace

std::string dashed(const std::string& name) { return (name.size() == 1 ? "-" : "--") + name; }

std::optional<bool> Arguments::toggle(const std::string& name) const {
  const bool off = has("no-" + name);
  if (has(name) && off) {
    throw InputError("--{0} and --no-{0} contradict each other; keep one", name).about({name, "no-" + name});
  }
  return has(name) || off ? std::optional(!off) : std::nullopt;
}

std::vector<std::string> Arguments::texts(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::vector<std::string>() : found->second;
}

std::optional<std::string> Arguments::text(const std::string& name) const {
  const std::vector<std::string> words = texts(name);
  return words.empty() ? std::nullopt : std::optional(words.back());
}

std::vector<std::string> Arguments::list_items(const std::string& name) const {
  std::vector<std::string> items = split(join(texts(name), ","), ',');
  if (has(name) && items.empty()) {
    throw InputError("{} needs at least one value", dashed(name)).about({name});
  }
  return items;
}

std::optional<int64_t> Arguments::integer(const std::string& name, int64_t least, int64_t most) const {
  const auto word = text(name);
  return word ? std::optional(read_integer(name, *word, least, most)) : std::nullopt;
}

std::vector<int64_t> Arguments::integers(const std::string& name, int64_t least, int64_t most) const {
  std::vector<int64_t> values;
  for (const std::string& item : list_items(name)) {
    values.push_back(read_integer(name, item, least, most));
  }
  return values;
}

std::optional<double> Arguments::number(const std::string& name, double least, double most) const {
  const auto word = text(name);
  const auto value = word ? to_number(*word) : std::nullopt;
  if (word && (!value || *value < least || *value > most)) {
    throw InputError("{} takes a number from {} to {}, not '{}'", dashed(name), least, most, *word)
        .about({name});
  }
  return value;
}

std::optional<int64_t> Arguments::size_bytes(const std::string& name) const {
  const auto word = text(name);
  const auto bytes = word ? to_size_bytes(*word) : std::nullopt;
  if (word && bytes.value_or(0) < 1) {
    throw InputError("{} takes a size such as 8, 64K or 1.5G, not '{}'", dashed(name), *word).about({name});
  }
  return bytes;
}

std::optional<double> Arguments::seconds(const std::string& name) const {
  constexpr double longest_seconds = 1e9;
  const auto word = text(name);
  const auto value = word ? to_number(*word) : std::nullopt;
  if (word && (!value || *value < 0 || *value > longest_seconds)) {
    throw InputError("{} takes a number of seconds, such as 30 or 0.5, not '{}'", dashed(name), *word)
        .about({name});
  }
  return value;
}

std::optional<std::string> Arguments::choice(const std::string& name,
                                             const std::vector<std::string>& allowed) const {
  const auto word = text(name);
  return word ? std::optional(read_choice(name, *word, allowed)) : std::nullopt;
}

std::vector<std::string> Arguments::choices(const std::string& name,
                                            const std::vector<std::string>& allowed) const {
  std::vector<std::string> chosen;
  for (const std::string& item : list_items(name)) {
    std::string spelling = read_choice(name, item, allowed);
    if (std::find(chosen.begin(), chosen.end(), spelling) == chosen.end()) {
      chosen.push_back(std::move(spelling));
    }
  }
  return chosen;
}

}  // namespace plumbline::inline core
