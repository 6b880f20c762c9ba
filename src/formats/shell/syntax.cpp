#include "formats/shell/syntax.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "core/error.hpp"
#include "core/text.hpp"

namespace plumbline {
namespace {

using StatementKind = ShellStatement::Kind;

std::optional<ShellAssignment> as_assignment(const std::string& word) {
  const size_t length = shell_name_length(word);
  const bool appends = word.compare(length, 2, "+=") == 0;
  if (length == 0 || (!appends && word.compare(length, 1, "=") != 0)) {
    return std::nullopt;
  }
  return ShellAssignment{word.substr(0, length), appends, false, {word.substr(length + (appends ? 2 : 1))}};
}

bool declares(const std::string& command) {
  return command == "export" || command == "local" || command == "declare" || command == "readonly" ||
         command == "typeset";
}

class Parser {
 public:
  Parser(std::vector<ShellToken> tokens, const std::string& source)
      : tokens_(std::move(tokens)), source_(source) {
    // The end reads as a symbol that no script can hold.
    tokens_.push_back({ShellToken::Kind::symbol, "", tokens_.empty() ? 1 : tokens_.back().line});
  }

  ShellStatement whole() {
    ShellStatement script = sequence();
    if (!next().is_symbol("")) {
      throw InputError("{}, line {}: '{}' closes nothing; mend it there, or put it in quotes", source_,
                       next().line, next().text);
    }
    return script;
  }

 private:
  const ShellToken& next() const { return tokens_[at_]; }
  bool at_word() const { return next().kind == ShellToken::Kind::word; }
  ShellStatement start(StatementKind kind) const { return {.kind = kind, .line = next().line}; }

  bool take(std::string_view text) {
    const bool is_next = next().is_word(text) || next().is_symbol(text);
    at_ += is_next ? 1 : 0;
    return is_next;
  }

  [[noreturn]] void refuse(std::string_view expected, int64_t opened_line) const {
    throw InputError("{}, line {}: what starts here lacks {} at line {}; mend it there", source_, opened_line,
                     expected, next().line);
  }

  void expect(std::string_view text, int64_t opened_line) {
    if (!take(text)) {
      refuse(fmt::format("'{}'", text), opened_line);
    }
  }

  std::string word(int64_t opened_line) {
    if (!at_word()) {
      refuse("a word", opened_line);
    }
    return tokens_[at_++].text;
  }

  void skip_separators() {
    while (next().is_symbol(";") || next().is_symbol("&") || next().is_symbol("|")) {
      ++at_;
    }
  }

  bool at_closer() const {
    constexpr auto closers = std::to_array<std::string_view>(
        {"", ")", ";;", "then", "elif", "else", "fi", "do", "done", "esac", "}"});
    return std::any_of(closers.begin(), closers.end(), [&](std::string_view closer) {
      return next().is_word(closer) || next().is_symbol(closer);
    });
  }

  void descend() {
    constexpr int deepest = 100;
    if (++depth_ > deepest) {
      throw InputError("{}, line {}: commands nest more than {} deep; check the file", source_, next().line,
                       deepest);
    }
  }

  ShellStatement sequence() {
    ShellStatement all = start(StatementKind::sequence);
    for (skip_separators(); !at_closer(); skip_separators()) {
      all.parts.push_back(chain());
    }
    return all;
  }

  ShellStatement sequence_until(std::string_view closer, int64_t opened_line) {
    ShellStatement all = sequence();
    expect(closer, opened_line);
    return all;
  }

  ShellStatement chain() {
    const int outer_depth = depth_;
    ShellStatement left = statement();
    while (next().is_symbol("&&") || next().is_symbol("||")) {
      descend();
      ShellStatement joined = start(next().is_symbol("&&") ? StatementKind::both : StatementKind::either);
      ++at_;
      skip_separators();
      joined.parts.push_back(std::move(left));
      joined.parts.push_back(statement());
      left = std::move(joined);
    }
    depth_ = outer_depth;
    return left;
  }

  static ShellStatement negated(ShellStatement inner) {
    ShellStatement negation{.kind = StatementKind::negation, .line = inner.line};
    negation.parts.push_back(std::move(inner));
    return negation;
  }

  ShellStatement statement() {
    descend();
    const int64_t line = next().line;
    if (take("!")) {
      return negated(statement());
    }
    if (const bool braces = take("{"); braces || take("(")) {
      return sequence_until(braces ? "}" : ")", line);
    }
    if (take("if")) {
      return branches(line);
    }
    if (take("case")) {
      return selection(line);
    }
    if (take("for")) {
      return for_each(line);
    }
    if (const bool until = take("until"); until || take("while")) {
      ShellStatement loop = start(StatementKind::loop);
      ShellStatement condition = sequence_until("do", line);
      loop.parts.push_back(until ? negated(std::move(condition)) : std::move(condition));
      loop.parts.push_back(sequence_until("done", line));
      return loop;
    }
    if (take("function") || (at_word() && !next().text.ends_with('=') && tokens_[at_ + 1].is_symbol("(") &&
                             tokens_[at_ + 2].is_symbol(")"))) {
      return function(line);
    }
    return next().is_word("[[") ? double_brackets(line) : command(line);
  }

  ShellStatement branches(int64_t line) {
    ShellStatement all = start(StatementKind::branches);
    for (bool more = true; more; more = take("elif")) {
      all.parts.push_back(sequence_until("then", line));
      all.parts.push_back(sequence());
    }
    if (take("else")) {
      all.parts.push_back(sequence());
    }
    expect("fi", line);
    return all;
  }

  ShellStatement selection(int64_t line) {
    ShellStatement all = start(StatementKind::selection);
    all.words = {word(line)};
    skip_separators();
    expect("in", line);
    for (skip_separators(); !take("esac"); skip_separators()) {
      take("(");
      std::vector<std::string> patterns;
      for (bool more = true; more; more = take("|")) {
        patterns.push_back(word(line));
      }
      expect(")", line);
      all.parts.push_back(sequence());
      all.parts.back().words = std::move(patterns);
      take(";;");
    }
    return all;
  }

  ShellStatement for_each(int64_t line) {
    ShellStatement loop = start(StatementKind::for_each);
    loop.words = {word(line)};
    if (take("in")) {
      while (at_word()) {
        loop.words.push_back(word(line));
      }
    }
    skip_separators();
    expect("do", line);
    loop.parts.push_back(sequence_until("done", line));
    return loop;
  }

  ShellStatement function(int64_t line) {
    ShellStatement definition = start(StatementKind::function);
    definition.words = {word(line)};
    if (take("(")) {
      expect(")", line);
    }
    skip_separators();
    definition.parts.push_back(statement());
    return definition;
  }

  ShellStatement double_brackets(int64_t line) {
    ShellStatement test = start(StatementKind::command);
    for (; !next().is_word("]]") && !next().is_symbol(""); ++at_) {
      if (!next().is_symbol(";")) {
        test.words.push_back(next().text);
      }
    }
    expect("]]", line);
    test.words.emplace_back("]]");
    return test;
  }

  void read_array(ShellAssignment& assignment, int64_t line) {
    assignment.is_array = true;
    assignment.words.clear();
    for (skip_separators(); at_word(); skip_separators()) {
      assignment.words.push_back(word(line));
    }
    expect(")", line);
  }

  ShellStatement command(int64_t line) {
    ShellStatement simple = start(StatementKind::command);
    while (next().kind != ShellToken::Kind::symbol) {
      const ShellToken& token = tokens_[at_++];
      if (token.kind != ShellToken::Kind::word) {
        simple.documents.push_back(token);
      } else if (auto assignment = as_assignment(token.text);
                 assignment && (simple.words.empty() || declares(simple.words[0]))) {
        if (assignment->words[0].empty() && take("(")) {
          read_array(*assignment, line);
        }
        simple.assignments.push_back(std::move(*assignment));
      } else {
        simple.words.push_back(token.text);
      }
    }
    return simple;
  }

  std::vector<ShellToken> tokens_;
  const std::string& source_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

ShellStatement parse_shell(std::string_view text, const std::string& source, int64_t first_line) {
  return Parser(shell_tokens(text, source, first_line), source).whole();
}

}  // namespace plumbline
