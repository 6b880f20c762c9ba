#include "frameworks/torchtitan/python_values.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"

namespace plumbline::inline frameworks {
namespace {

struct PythonToken {
  enum Kind { name, number, string, symbol } kind = symbol;
  std::string text;
};

/// One statement, whose lines brackets may have joined.
struct PythonLine {
  int64_t number = 1;
  size_t indent = 0;
  std::vector<PythonToken> tokens;
};

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

/// Returns the token at `at`, and moves past it.
PythonToken next_python_token(const std::string& text, size_t& at) {
  const size_t start = at;
  if (text[at] == '"' || text[at] == '\'') {
    const std::string quote(text.compare(at, 3, std::string(3, text[at])) == 0 ? 3 : 1, text[at]);
    for (at += quote.size(); at < text.size() && text.compare(at, quote.size(), quote) != 0;) {
      at += text[at] == '\\' ? 2 : 1;
    }
    at = std::min(at, text.size());
    const size_t length = at - start - quote.size();
    at += quote.size();
    return {PythonToken::string, text.substr(start + quote.size(), length)};
  }
  if (!is_word_letter(text[at])) {
    at += contains(std::vector<std::string>{"//", "**", "->", "=="}, text.substr(at, 2)) ? 2 : 1;
    return {PythonToken::symbol, text.substr(start, at - start)};
  }
  const bool is_number = std::isdigit(static_cast<unsigned char>(text[at])) != 0;
  while (at < text.size() && (is_word_letter(text[at]) ||
                              (is_number && (text[at] == '.' || (text[at] == '-' && text[at - 1] == 'e'))))) {
    ++at;
  }
  // A string's prefix, such as r or f.
  const bool is_prefix = at - start <= 2 && at < text.size() && (text[at] == '"' || text[at] == '\'');
  return is_prefix ? next_python_token(text, at)
                   : PythonToken{is_number ? PythonToken::number : PythonToken::name,
                                 text.substr(start, at - start)};
}

std::vector<PythonLine> python_lines(const std::string& text) {
  std::vector<PythonLine> lines(1);
  int64_t depth = 0;
  int64_t number = 1;
  size_t line_start = 0;
  for (size_t at = 0; at < text.size();) {
    if (text[at] == '#') {
      at = std::min(text.find('\n', at), text.size());
    } else if (text[at] == '\n') {
      if (depth <= 0 && !lines.back().tokens.empty() && text[at - 1] != '\\') {
        lines.emplace_back();
      }
      ++number;
      line_start = ++at;
    } else if (std::isspace(static_cast<unsigned char>(text[at])) != 0 || text[at] == '\\') {
      ++at;
    } else {
      PythonLine& line = lines.back();
      if (line.tokens.empty()) {
        line = {number, at - line_start};
      }
      const PythonToken& token = line.tokens.emplace_back(next_python_token(text, at));
      number += std::ranges::count(token.text, '\n');
      if (token.kind == PythonToken::symbol) {
        depth += token.text.find_first_of("([{") != npos   ? 1
                 : token.text.find_first_of(")]}") != npos ? -1
                                                           : 0;
      }
    }
  }
  std::erase_if(lines, [](const PythonLine& line) { return line.tokens.empty(); });
  return lines;
}

/// Objects are shared, as in Python, so that a change through one name shows through the others.
struct PythonValue {
  Json scalar;
  /// An object has a name, and a list has the members "0", "1" and so on.
  std::string name;
  bool is_list = false;
  std::map<std::string, std::shared_ptr<PythonValue>> members;
};

using Shared = std::shared_ptr<PythonValue>;
using Variables = std::map<std::string, Shared>;

Shared make_value(PythonValue value) { return std::make_shared<PythonValue>(std::move(value)); }

class PythonFollower {
 public:
  PythonFollower(const std::string& text, const std::string& source)
      : source_(source), lines_(python_lines(text)) {
    for (size_t index = 0; index < lines_.size(); ++index) {
      const std::vector<PythonToken>& tokens = lines_[index].tokens;
      if (lines_[index].indent > 0 || tokens.size() < 3) {
        continue;
      }
      if (tokens[0].text == "def") {
        functions_[tokens[1].text] = index;
      } else if (tokens[0].text == "from") {
        note_imports(tokens);
      } else if (tokens[1].text == "=") {
        constants_[tokens[0].text] = index;
      }
    }
  }

  PythonResult follow(const std::string& function) {
    std::vector<std::string> names;
    names.reserve(functions_.size());
    for (const auto& [name, index] : functions_) {
      names.push_back(name);
    }
    if (function.empty() ? names.size() != 1 : !functions_.contains(function)) {
      throw InputError("{} has {}; name the recipe as {}:FUNCTION", source_,
                       names.empty() ? "no function" : "the functions " + join(names, ", "), source_);
    }
    Variables variables;
    const Shared returned = call(function.empty() ? names.front() : function, {}, variables);
    return {to_json(*returned, 0), to_json({.name = "variables", .members = variables}, 0)};
  }

 private:
  /// The place in one statement.
  struct Cursor {
    const PythonLine& line;
    Variables& variables;
    size_t at = 0;

    bool is_at(std::string_view text, size_t ahead = 0) const {
      return at + ahead < line.tokens.size() && line.tokens[at + ahead].kind != PythonToken::string &&
             line.tokens[at + ahead].text == text;
    }
    bool take(std::string_view text) {
      const bool is_there = is_at(text);
      at += is_there ? 1 : 0;
      return is_there;
    }
  };

  static constexpr int deepest = 100;

  void note_imports(const std::vector<PythonToken>& tokens) {
    std::string module;
    auto token = tokens.begin() + 1;
    for (; token != tokens.end() && token->text != "import"; ++token) {
      module += token->text;
    }
    for (; token != tokens.end(); ++token) {
      modules_[token->text] = module;
    }
  }

  [[noreturn]] void refuse(const PythonLine& line) const {
    throw InputError(
        "{}, line {}: only assignments, calls and arithmetic are followed, since a recipe is never run; "
        "write the "
        "values out, or give the job as options",
        source_, line.number);
  }

  const PythonToken& next(Cursor& cursor) const {
    if (cursor.at >= cursor.line.tokens.size()) {
      refuse(cursor.line);
    }
    return cursor.line.tokens[cursor.at++];
  }

  /// Skips a type annotation.
  void skip_to(Cursor& cursor, std::string_view ends) const {
    for (int64_t depth = 0; cursor.at < cursor.line.tokens.size() &&
                            (depth > 0 || ends.find(cursor.line.tokens[cursor.at].text) == npos);) {
      depth += cursor.is_at("[") ? 1 : cursor.is_at("]") ? -1 : 0;
      ++cursor.at;
    }
  }

  Shared call(const std::string& function, const Variables& arguments, Variables& variables) {
    size_t index = functions_.at(function);
    Cursor head{lines_[index], variables, 3};
    for (int position = 0; !head.take(")"); head.take(",")) {
      const std::string name = next(head).text;
      skip_to(head, "=,)");
      Shared value = head.take("=") ? expression(head) : make_value({.name = name});
      for (const std::string& key : {std::to_string(name == "*" ? -1 : position++), name}) {
        value = arguments.contains(key) ? arguments.at(key) : value;
      }
      variables[name] = value;
    }
    for (++index; index < lines_.size() && lines_[index].indent > 0; ++index) {
      Cursor cursor{lines_[index], variables};
      if (cursor.take("return")) {
        return whole_expression(cursor);
      }
      if (!cursor.is_at("assert") && cursor.line.tokens[0].kind != PythonToken::string) {
        assign(cursor);
      }
    }
    refuse(head.line);
  }

  /// A call by itself could change anything, so only an assignment is followed.
  void assign(Cursor& cursor) {
    const std::string name = next(cursor).text;
    if (cursor.is_at(".") && !cursor.variables.contains(name)) {
      refuse(cursor.line);
    }
    Shared* target = &cursor.variables[name];
    while (cursor.take(".")) {
      *target = *target ? *target : make_value({.name = "object"});
      target = &(*target)->members[next(cursor).text];
    }
    if (cursor.take(":")) {
      skip_to(cursor, "=");
    }
    if (!cursor.take("=")) {
      refuse(cursor.line);
    }
    const Shared value = whole_expression(cursor);
    // A value inside itself would never be freed.
    if (value != *target && holds(*value, target, 0)) {
      refuse(cursor.line);
    }
    *target = value;
  }

  bool holds(const PythonValue& value, const Shared* place, int depth) {
    spend(depth);
    return std::ranges::any_of(value.members, [&](const auto& member) {
      return &member.second == place || (member.second && holds(*member.second, place, depth + 1));
    });
  }

  void spend(int depth) {
    if (depth > deepest || --steps_left_ < 0) {
      throw InputError("{} is too long or too deeply nested to follow; give the job as options", source_);
    }
  }

  Shared whole_expression(Cursor& cursor) {
    Shared value = expression(cursor);
    if (cursor.at < cursor.line.tokens.size()) {
      refuse(cursor.line);
    }
    return value;
  }

  static Shared arithmetic(const PythonValue& left, const std::string& operation, const PythonValue& right) {
    constexpr int64_t largest = int64_t{1} << 31;
    const auto is_small = [](const Json& value) {
      return value.is_number_integer() && value < largest && value > -largest;
    };
    if (!is_small(left.scalar) || !is_small(right.scalar) || operation == "/" ||
        (operation == "//" && right.scalar <= 0)) {
      return make_value({.name = "arithmetic"});
    }
    const auto first = left.scalar.get<int64_t>();
    const auto second = right.scalar.get<int64_t>();
    return make_value({operation == "+"   ? first + second
                       : operation == "-" ? first - second
                       : operation == "*" ? first * second
                                          : first / second});
  }

  Shared expression(Cursor& cursor, bool is_product = false) {
    spend(++depth_);
    const auto operand = [&] { return is_product ? postfix(cursor) : expression(cursor, true); };
    Shared value = operand();
    while (is_product ? cursor.is_at("*") || cursor.is_at("//") || cursor.is_at("/")
                      : cursor.is_at("+") || cursor.is_at("-")) {
      const std::string operation = next(cursor).text;
      value = arithmetic(*value, operation, *operand());
    }
    --depth_;
    return value;
  }

  /// Reads a call's arguments or a list's items, up to `end`. A dictionary's keys and values are items alike.
  Variables items(Cursor& cursor, std::string_view end) {
    Variables members;
    for (int position = 0; !cursor.take(end); cursor.take(",") || cursor.take(":")) {
      const std::string key = cursor.is_at("=", 1) ? next(cursor).text : std::to_string(position++);
      cursor.take("=");
      members[key] = expression(cursor);
    }
    return members;
  }

  Shared variable(Cursor& cursor, const std::string& name) {
    if (const auto found = cursor.variables.find(name); found != cursor.variables.end() && found->second) {
      return found->second;
    }
    if (constants_.contains(name)) {
      Variables none;
      Cursor definition{lines_[constants_.at(name)], none, 2};
      return whole_expression(definition);
    }
    return name == "None"                      ? make_value({})
           : name == "True" || name == "False" ? make_value({name == "True"})
                                               : make_value({.name = name});
  }

  Shared atom(Cursor& cursor) {
    const PythonToken& token = next(cursor);
    if (token.kind == PythonToken::string) {
      return make_value({token.text});
    }
    if (token.kind == PythonToken::number) {
      std::string digits = token.text;
      std::erase(digits, '_');
      const auto whole = to_integer(digits);
      return make_value({whole ? Json(*whole) : Json(to_number(digits).value_or(0))});
    }
    if (token.kind == PythonToken::name &&
        !contains(std::vector<std::string>{"if", "for", "lambda", "not", "or", "and"}, token.text)) {
      return variable(cursor, token.text);
    }
    if (token.text == "-") {
      return arithmetic({0}, "-", *expression(cursor, true));
    }
    if (token.text != "(" && token.text != "[" && token.text != "{") {
      refuse(cursor.line);
    }
    Variables members = items(cursor, token.text == "(" ? ")" : token.text == "[" ? "]" : "}");
    return token.text == "(" && members.size() == 1
               ? members.begin()->second
               : make_value({.is_list = true, .members = std::move(members)});
  }

  Shared postfix(Cursor& cursor) {
    Shared value = atom(cursor);
    while (true) {
      if (cursor.take(".")) {
        const std::string name = next(cursor).text;
        // This is the one attribute of a built model that recipes read.
        const auto member = value->members.find(
            name == "max_context_length" && value->members.contains("seq_len") ? "seq_len" : name);
        value = member != value->members.end() && member->second
                    ? member->second
                    : make_value({.name = value->name + "." + name});
      } else if (cursor.take("[")) {
        value = make_value({.name = value->name + "[]", .members = items(cursor, "]")});
      } else if (cursor.take("(")) {
        Variables arguments = items(cursor, ")");
        Variables locals;
        value = functions_.contains(value->name)
                    ? call(value->name, arguments, locals)
                    : make_value({.name = value->name, .members = std::move(arguments)});
      } else {
        return value;
      }
    }
  }

  Json to_json(const PythonValue& value, int depth) {
    spend(depth);
    if (value.name.empty() && !value.is_list) {
      return value.scalar;
    }
    Json json = value.is_list ? Json::array() : Json{{python_name_key, value.name}};
    for (size_t index = 0; value.is_list && value.members.contains(std::to_string(index)); ++index) {
      json.push_back(to_json(*value.members.at(std::to_string(index)), depth + 1));
    }
    for (const auto& [key, member] : value.is_list ? Variables() : value.members) {
      json[key] = member ? to_json(*member, depth + 1) : Json();
    }
    if (const auto module = modules_.find(value.name.substr(0, value.name.find('.')));
        !value.is_list && module != modules_.end()) {
      json[python_module_key] = module->second;
    }
    return json;
  }

  const std::string& source_;
  std::vector<PythonLine> lines_;
  /// The line of each function and of each assignment outside one, and the module of each imported name.
  std::map<std::string, size_t> functions_;
  std::map<std::string, size_t> constants_;
  std::map<std::string, std::string> modules_;
  int depth_ = 0;
  int64_t steps_left_ = 1'000'000;
};

}  // namespace

PythonResult follow_python_function(const std::string& text, const std::string& source,
                                    const std::string& function) {
  return PythonFollower(text, source).follow(function);
}

}  // namespace plumbline::inline frameworks
