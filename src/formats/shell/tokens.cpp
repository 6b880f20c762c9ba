#include "formats/shell/tokens.hpp"

#include <algorithm>
#include <cctype>

#include "core/error.hpp"
#include "core/text.hpp"

namespace plumbline {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// What closes the piece that opens `rest`, inside one that `enclosing` closes; 0 if none opens.
char closer_of(std::string_view rest, char enclosing) {
  if (enclosing == '\'' || enclosing == '`') {
    return 0;
  }
  if (rest.starts_with("${") || rest.starts_with("$(")) {
    return rest[1] == '{' ? '}' : ')';
  }
  if (rest[0] == '`' || (enclosing != '"' && (rest[0] == '"' || rest[0] == '\''))) {
    return rest[0];
  }
  return rest[0] == '(' && (enclosing == 0 || enclosing == ')') ? ')' : '\0';
}

class Lexer {
 public:
  Lexer(std::string_view text, const std::string& source, int64_t line)
      : text_(text), source_(source), line_(line) {}

  std::vector<ShellToken> run() {
    for (skip_blanks(); at_ < text_.size(); skip_blanks()) {
      if (rest().starts_with('#')) {
        advance_to(text_.find('\n', at_));
      } else if (rest().starts_with('\n')) {
        add_symbol(";");
        read_documents();
      } else if (!skip_redirection()) {
        add_symbol_or_word();
      }
    }
    return std::move(tokens_);
  }

 private:
  struct OpenDocument {
    size_t token;
    std::string delimiter;
  };

  std::string_view rest() const { return text_.substr(at_); }

  void advance_to(size_t end) {
    const std::string_view passed = text_.substr(at_, end - at_);
    line_ += std::count(passed.begin(), passed.end(), '\n');
    at_ += passed.size();
  }

  /// Blanks after the backslash are forgiven where the next line holds arguments: nobody means them.
  bool skip_continuation() {
    const size_t end = rest().starts_with('\\') ? text_.find_first_not_of(" \t", at_ + 1) : at_;
    if (end == at_ || (end != npos && text_[end] != '\n')) {
      return false;
    }
    const size_t next = end == npos ? npos : text_.find_first_not_of(" \t", end + 1);
    if (end > at_ + 1 && next != npos && std::string_view("-$\"").find(text_[next]) == npos) {
      return false;
    }
    advance_to(end == npos ? npos : end + 1);
    return true;
  }

  void skip_blanks() {
    advance_to(text_.find_first_not_of(" \t", at_));
    while (skip_continuation()) {
      advance_to(text_.find_first_not_of(" \t", at_));
    }
  }

  void add_symbol(std::string_view symbol) {
    tokens_.push_back({ShellToken::Kind::symbol, std::string(symbol), line_});
    advance_to(at_ + symbol.size());
  }

  /// Arithmetic, or one of Megatron's patterns such as ([0]+[1]*3), which lists of arguments leave unquoted.
  bool opens_bracketed_word() const {
    const bool opens_array = at_ > 0 && text_[at_ - 1] == '=';
    return rest().starts_with("((") ||
           (!opens_array && rest().starts_with("([") && rest().size() > 2 && is_digit(rest()[2]));
  }

  std::string read_word() {
    std::string word;
    while (at_ < text_.size()) {
      if (skip_continuation()) {
        continue;
      }
      const bool ends = std::string_view(" \t\n;&|()<>").find(text_[at_]) != npos;
      if (ends && !(word.empty() && opens_bracketed_word())) {
        break;
      }
      const size_t end = shell_piece_end(text_, at_);
      if (end == npos) {
        throw InputError("{}, line {}: a quote or bracket that opens here is never closed; mend it there",
                         source_, line_);
      }
      word += text_.substr(at_, end - at_);
      advance_to(end);
    }
    return word;
  }

  void add_symbol_or_word() {
    for (const std::string_view symbol : {";;", "&&", "||", ";", "&", "|", "(", ")"}) {
      if (rest().starts_with(symbol) && !opens_bracketed_word()) {
        add_symbol(symbol);
        return;
      }
    }
    const int64_t line = line_;
    tokens_.push_back({ShellToken::Kind::word, read_word(), line});
  }

  bool skip_redirection() {
    const size_t start = at_ + (is_digit(text_[at_]) || text_[at_] == '&' ? 1 : 0);
    if (start == text_.size() || (text_[start] != '<' && text_[start] != '>')) {
      return false;
    }
    const size_t end = text_.find_first_not_of("<>&|-", start);
    const std::string_view arrow = text_.substr(start, end - start);
    advance_to(end);
    if (rest().starts_with('(')) {
      advance_to(shell_piece_end(text_, at_));
      return true;
    }
    skip_blanks();
    std::string target = arrow.ends_with("&-") ? "" : read_word();
    if (arrow == "<<" || arrow == "<<-") {
      const bool is_quoted = std::erase_if(target, [](char letter) {
                               return letter == '\'' || letter == '"' || letter == '\\';
                             }) > 0;
      open_documents_.push_back({tokens_.size(), target});
      tokens_.push_back(
          {is_quoted ? ShellToken::Kind::plain_document : ShellToken::Kind::document, "", line_ + 1});
    }
    return true;
  }

  void read_documents() {
    for (const auto& [token, delimiter] : open_documents_) {
      while (at_ < text_.size()) {
        const std::string_view line = rest().substr(0, rest().find('\n'));
        advance_to(at_ + line.size() + 1);
        if (line.substr(std::min(line.find_first_not_of('\t'), line.size())) == delimiter) {
          break;
        }
        tokens_[token].text.append(line).push_back('\n');
      }
    }
    open_documents_.clear();
  }

  std::string_view text_;
  const std::string& source_;
  int64_t line_;
  size_t at_ = 0;
  std::vector<ShellToken> tokens_;
  std::vector<OpenDocument> open_documents_;
};

}  // namespace

size_t shell_piece_end(std::string_view text, size_t start) {
  std::string closers;
  for (size_t at = start; at < text.size();) {
    const char enclosing = closers.empty() ? '\0' : closers.back();
    if (text[at] == '\\' && enclosing != '\'') {
      at = std::min(at + 2, text.size());
    } else if (!closers.empty() && text[at] == enclosing) {
      closers.pop_back();
      ++at;
    } else if (const char closer = closer_of(text.substr(at), enclosing); closer != 0) {
      closers.push_back(closer);
      at += text[at] == '$' ? 2 : 1;
    } else {
      ++at;
    }
    if (closers.empty()) {
      return at;
    }
  }
  return npos;
}

size_t shell_name_length(std::string_view text) {
  const auto is_in_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return text.empty() || is_digit(text[0])
             ? 0
             : static_cast<size_t>(std::find_if_not(text.begin(), text.end(), is_in_name) - text.begin());
}

std::vector<ShellToken> shell_tokens(std::string_view text, const std::string& source, int64_t first_line) {
  return Lexer(text, source, first_line).run();
}

}  // namespace plumbline
