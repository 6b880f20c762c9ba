// Reads the JSON that people and Python write. docs/input-files.md states the forms and the limits.

#include <array>
#include <cctype>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/error.hpp"
#include "core/files/input_text.hpp"
#include "core/json/json_settings.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline {
namespace {

constexpr size_t deepest_nesting = 64;
constexpr int64_t most_values = 2'000'000;

struct Dialect {
  bool folds_keys = false;
  bool keeps_last_of_repeats = false;
  bool quotes_non_numbers = false;
};

struct PythonWord {
  std::string_view word;
  std::string_view json;
  bool is_number = false;
};

constexpr auto python_words = std::to_array<PythonWord>({{"-Infinity", "null", true},
                                                         {"Infinity", "null", true},
                                                         {"NaN", "null", true},
                                                         {"None", "null"},
                                                         {"True", "true"},
                                                         {"False", "false"}});

/// Of the string or comment that `rest` starts with; otherwise 1.
size_t piece_length(std::string_view rest) {
  if (rest.starts_with("//")) {
    return std::min(rest.find('\n'), rest.size());
  }
  if (rest.starts_with("/*")) {
    return std::min(rest.find("*/", 2), rest.size() - 2) + 2;
  }
  size_t length = 1;
  for (bool is_open = rest.front() == '"'; is_open && length < rest.size();) {
    is_open = rest[length] != '"';
    length += rest[length] == '\\' ? 2 : 1;
  }
  return std::min(length, rest.size());
}

/// Without Python's words, and without a comma after a list's last item. Every line keeps its number.
std::string strict_text(std::string_view text, const Dialect& dialect) {
  std::string strict;
  size_t last_comma = npos;
  while (!text.empty()) {
    const char first = text.front();
    const auto* word = std::ranges::find_if(python_words, [&](const auto& known) {
      return known.word[0] == first && text.starts_with(known.word);
    });
    if ((first == '}' || first == ']') && last_comma != npos) {
      strict[last_comma] = ' ';
    }
    if (first != ' ' && first != '\t' && first != '\n' && first != '\r' && first != '/') {
      last_comma = first == ',' ? strict.size() : npos;
    }
    const size_t length = word != python_words.end() ? word->word.size() : piece_length(text);
    if (word == python_words.end()) {
      strict += text.substr(0, length);
    } else if (word->is_number && dialect.quotes_non_numbers) {
      strict += fmt::format("\"{}\"", word->word);
    } else {
      strict += word->json;
    }
    text.remove_prefix(length);
  }
  return strict;
}

/// People repeat a key such as "_comment" or "//" for want of comments.
bool is_remark(const std::string& key) {
  return key.empty() || std::isalnum(static_cast<unsigned char>(key.front())) == 0 || key == "comment";
}

/// Builds a document from the library's events. The library's own builders have no limits, and take quadratic
/// time over an ordered object's keys.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view text, std::string_view source, Dialect dialect)
      : text_(strict_text(text, dialect)), source_(source), dialect_(dialect) {}

  Json read() {
    if (trimmed(text_).empty()) {
      throw InputError("{} is empty, which is not valid JSON; check the path", source_);
    }
    Json::sax_parse(text_, this, Json::input_format_t::json, true, true);
    return std::move(open_.front().values.at(0));
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*spelling*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_array() override { return add(close().values); }
  bool end_object() override { return add(to_object(close())); }

  bool key(string_t& name) override {
    open_.back().keys.push_back(name);
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) override {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(']') + 2);
    // What was last read may be long, or not text.
    throw InputError("{} is not valid JSON: {:.200}; {}", source_,
                     reason.substr(0, reason.find("; last read")), remedy(position, reason));
  }

 private:
  struct Members {
    /// None in a list.
    std::vector<std::string> keys;
    Json::array_t values;
  };

  std::string_view remedy(size_t position, std::string_view reason) const {
    if (trimmed(text_).starts_with('<')) {
      return "it looks like a web page, so download the raw file";
    }
    if (position > text_.size()) {
      return "it ends too early, so copy it again or close its brackets";
    }
    const std::string_view rest = std::string_view(text_).substr(std::max<size_t>(position, 1) - 1);
    if (rest.starts_with('\'') || rest.starts_with("“") || rest.starts_with("”")) {
      return "use straight double quotes";
    }
    return reason.find("ill-formed UTF-8") != npos ? "save it as UTF-8" : "fix it there";
  }

  bool add(Json value) {
    if (++count_ > most_values) {
      throw InputError("{} holds more than {} values, the limit; check the path", source_,
                       format_count(most_values));
    }
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > deepest_nesting) {
      throw InputError("{} nests more than {} levels deep; check the file", source_, deepest_nesting);
    }
    open_.emplace_back();
    return true;
  }

  Members close() {
    Members members = std::move(open_.back());
    open_.pop_back();
    return members;
  }

  Json to_object(Members members) const {
    std::unordered_map<std::string, size_t> places;
    std::vector<size_t> kept;
    for (size_t index = 0; index < members.keys.size(); ++index) {
      const std::string& name = members.keys[index];
      const size_t first = places.try_emplace(name, index).first->second;
      if (first == index) {
        kept.push_back(index);
      } else if (dialect_.keeps_last_of_repeats || is_remark(name)) {
        members.values[first] = std::move(members.values[index]);
      } else if (members.values[first] != members.values[index]) {
        throw InputError("{} gives \"{:.80}\" twice in one object, with different values; keep one", source_,
                         name);
      }
    }
    Json::object_t object;
    object.reserve(kept.size());
    for (const size_t index : kept) {
      std::string& name = members.keys[index];
      if (std::string plain = dialect_.folds_keys ? lower_case(trimmed(name)) : name;
          places.try_emplace(plain, index).second) {
        name = std::move(plain);
      }
      object.emplace_back(std::move(name), std::move(members.values[index]));
    }
    return object;
  }

  std::string text_;
  std::string_view source_;
  Dialect dialect_;
  /// The first holds the document.
  std::vector<Members> open_ = std::vector<Members>(1);
  int64_t count_ = 0;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) { return Builder(text, source, {}).read(); }

Json parse_settings(std::string_view text, std::string_view source) {
  return Builder(text, source, {.folds_keys = true, .quotes_non_numbers = true}).read();
}

Json parse_python_settings(std::string_view text, std::string_view source) {
  return Builder(text, source, {.folds_keys = true, .keeps_last_of_repeats = true}).read();
}

}  // namespace plumbline
