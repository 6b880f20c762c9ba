#include "workload/layout/pipeline_pattern.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "workload/architecture/architecture.hpp"

namespace plumbline::inline workload {
namespace {

/// Room for the most layers, each in a chunk of its own.
constexpr size_t longest_expansion = 4 * most_layers;

[[noreturn]] void refuse(const std::string& fault) {
  throw InputError("the pipeline layout {}. A layout looks like 'Et*3|(t*4|)*6tL'", fault)
      .about({"pipeline-model-parallel-layout"});
}

/// Appends `piece` as often as the "*n" at `position` says, and moves past that.
void append_repeated(std::string& expanded, std::string_view piece, std::string_view text, size_t& position) {
  size_t count = 0;
  const size_t first_digit = ++position;
  for (; position < text.size() && text[position] >= '0' && text[position] <= '9'; ++position) {
    count = std::min(10 * count + static_cast<size_t>(text[position] - '0'), longest_expansion + 1);
  }
  if (position == first_digit) {
    refuse("has a * with no count after it");
  }
  if (expanded.size() + count * piece.size() > longest_expansion) {
    refuse(fmt::format("repeats too much: no model has over {} layers", most_layers));
  }
  for (; count > 0; --count) {
    expanded += piece;
  }
}

std::string expand_groups(std::string_view text) {
  std::string expanded;
  for (size_t position = 0; position < text.size();) {
    if (text[position] != '(') {
      expanded += text[position++];
      continue;
    }
    const size_t end = text.find_first_of("()", position + 1);
    if (end == std::string_view::npos || text[end] == '(') {
      refuse("has a group that is not closed, or one inside another");
    }
    const std::string_view group = text.substr(position + 1, end - position - 1);
    position = end + 1;
    if (group.empty() || !text.substr(position).starts_with('*')) {
      refuse("has a group that is empty, or has no *n after it");
    }
    append_repeated(expanded, group, text, position);
  }
  return expanded;
}

std::string expand_letters(std::string_view text) {
  std::string expanded;
  for (size_t position = 0; position < text.size();) {
    const std::string_view letter = text.substr(position++, 1);
    if (letter.find_first_of("EtmL|") == std::string_view::npos) {
      refuse(fmt::format("has {} where E, t, m, L or | belongs", letter[0] > ' ' && letter[0] <= '~'
                                                                     ? fmt::format("'{}'", letter)
                                                                     : "a space or an unusual character"));
    }
    if (text.substr(position).starts_with('*')) {
      append_repeated(expanded, letter, text, position);
    } else {
      expanded += letter;
    }
  }
  return expanded;
}

std::string repeated(const std::string& piece, int64_t count) {
  if (count <= 1) {
    return count == 1 ? piece : "";
  }
  return piece.size() == 1 ? fmt::format("{}*{}", piece, count) : fmt::format("({})*{}", piece, count);
}

}  // namespace

PipelinePattern parse_pipeline_pattern(std::string_view text) {
  std::string letters(text);
  std::erase(letters, ',');
  letters = expand_letters(expand_groups(letters));
  if (std::count(letters.begin(), letters.end(), 'E') != 1 || letters.front() != 'E') {
    refuse("must start with the embedding, E, and have no other");
  }
  if (std::count(letters.begin(), letters.end(), 'L') != 1 || letters.back() != 'L') {
    refuse("must end with the loss, L, and have no other");
  }
  PipelinePattern pattern{.layers = {0}};
  for (const char letter : letters) {
    const int64_t chunk = std::ssize(pattern.layers) - 1;
    if (pattern.mtp_layers > 0 && (letter == 't' || (letter == 'm' && chunk != pattern.mtp_chunk))) {
      refuse("must have all its MTP layers, m, in one stage and after every t");
    }
    if (letter == '|') {
      pattern.layers.push_back(0);
    } else if (letter == 't') {
      ++pattern.layers.back();
    } else if (letter == 'm') {
      ++pattern.mtp_layers;
      pattern.mtp_chunk = chunk;
    }
  }
  return pattern;
}

std::string to_string(const PipelinePattern& pattern) {
  const int64_t last = std::ssize(pattern.layers) - 1;
  const auto text_of = [&](int64_t chunk) {
    return (chunk == 0 ? "E" : "") + repeated("t", pattern.layers[chunk]) +
           repeated("m", chunk == pattern.mtp_chunk ? pattern.mtp_layers : 0) + (chunk == last ? "L" : "|");
  };
  std::string text;
  for (int64_t chunk = 0; chunk <= last;) {
    const std::string piece = text_of(chunk);
    const int64_t first = chunk;
    while (chunk <= last && text_of(chunk) == piece) {
      ++chunk;
    }
    text += repeated(piece, chunk - first);
  }
  return text;
}

PipelinePattern balanced_pattern(int64_t layers, int64_t chunks, int64_t mtp_layers) {
  const int64_t each = (layers + 2) / chunks;
  PipelinePattern pattern{std::vector(chunks, each), mtp_layers, mtp_layers > 0 ? chunks - 1 : 0};
  int64_t left_over = layers - each * chunks;
  for (int64_t* end : {&pattern.layers.front(), &pattern.layers.back()}) {
    if (*end > 0) {
      --*end;
      ++left_over;
    }
  }
  // Later chunks have fewer micro-batches in flight, and the last has the loss.
  for (int64_t given = 0; given < left_over; ++given) {
    ++pattern.layers[(2 * chunks - 2 - given) % chunks];
  }
  return pattern;
}

}  // namespace plumbline::inline workload
