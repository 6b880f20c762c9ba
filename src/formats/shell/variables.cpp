#include "formats/shell/variables.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "formats/shell/arithmetic.hpp"
#include "formats/shell/gaps.hpp"
#include "formats/shell/tokens.hpp"

namespace plumbline {
namespace {

constexpr std::string_view blanks = " \t\n";

std::string_view without_ends(std::string_view text, size_t front, size_t back) {
  return text.size() < front + back ? std::string_view() : text.substr(front, text.size() - front - back);
}

std::string_view without_leading_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(blanks), text.size()));
}

/// Of a variable, a numbered parameter or a special one.
size_t parameter_length(std::string_view text) {
  if (text.find_first_of("@*#?$!") == 0) {
    return 1;
  }
  return std::max(shell_name_length(text), std::min(text.find_first_not_of(decimal_digits), text.size()));
}

}  // namespace

class ShellVariables::Fields {
 public:
  explicit Fields(bool splits) : splits_(splits) {}

  void add(std::string_view text, Quoting quoting) {
    if (quoting != Quoting::none || !splits_) {
      open().append(text);
      return;
    }
    for (const char letter : text) {
      if (blanks.find(letter) != npos) {
        is_open_ = false;
      } else {
        open().push_back(letter);
      }
    }
  }

  void add_each(const ShellWords& items, Quoting quoting) {
    for (const std::string& item : items) {
      if (&item != items.data()) {
        add(" ", Quoting::none);
      }
      add(item, quoting);
    }
  }

  ShellWords done() { return std::move(words_); }

 private:
  std::string& open() { return std::exchange(is_open_, true) ? words_.back() : words_.emplace_back(); }

  bool splits_;
  bool is_open_ = false;
  ShellWords words_;
};

ShellVariables::ShellVariables(std::string source, std::map<std::string, std::string> pinned)
    : source_(std::move(source)), pinned_(std::move(pinned)) {}

void ShellVariables::spend(size_t bytes) {
  constexpr int deepest = 40;
  // Each piece also costs its bookkeeping.
  spent_bytes_ += bytes + sizeof(std::string);
  if (spent_bytes_ > 16 * mebibyte || depth_ > deepest) {
    throw InputError("{} expands too far to be a launch script; give a file with just the arguments",
                     source_);
  }
}

void ShellVariables::assign(const std::string& name, ShellWords values) {
  if (values_.insert_or_assign(name, std::move(values)).second) {
    assigned_.push_back(name);
  }
}

ShellWords ShellVariables::values(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? ShellWords() : found->second;
}

ShellWords ShellVariables::exchange_parameters(ShellWords parameters) {
  return std::exchange(parameters_, std::move(parameters));
}

std::optional<ShellWords> ShellVariables::look_up(const std::string& name) {
  read_.insert(name);
  if (name == "#") {
    return ShellWords{std::to_string(parameters_.size())};
  }
  if (name == "@" || name == "*") {
    std::ranges::for_each(parameters_, [&](const std::string& value) { spend(value.size()); });
    return parameters_;
  }
  if (const auto place = to_integer(name); place && *place >= 1 && *place <= std::ssize(parameters_)) {
    spend(parameters_[*place - 1].size());
    return ShellWords{parameters_[*place - 1]};
  }
  if (const auto pin = pinned_.find(name); pin != pinned_.end()) {
    return ShellWords{pin->second};
  }
  if (!values_.contains(name)) {
    return std::nullopt;
  }
  ShellWords found = values(name);
  for (std::string& value : found) {
    spend(value.size());
    value = named_gap(std::move(value), name);
  }
  return found;
}

std::optional<ShellWords> ShellVariables::subscripted(const std::string& name, std::string_view subscript) {
  std::optional<ShellWords> found = look_up(name);
  if (!found || subscript == "@" || name == "@") {
    return found;
  }
  if (subscript == "*" || name == "*") {
    return ShellWords{join(*found, " ")};
  }
  const auto index = to_integer(subscript.empty() ? "0" : calculate(subscript));
  if (!index || *index < 0) {
    return ShellWords{named_gap(opaque_gap(""), name)};
  }
  return ShellWords{*index < std::ssize(*found) ? (*found)[*index] : ""};
}

/// Takes what is between the braces of `${ }`.
void ShellVariables::add_parameter(std::string_view inside, Quoting quoting, Fields& fields) {
  if (inside.starts_with('#') && inside.ends_with("[@]")) {
    const auto items = look_up(std::string(without_ends(inside, 1, 3)));
    fields.add(std::to_string(items ? items->size() : 0), quoting);
    return;
  }
  const std::string name(inside.substr(0, parameter_length(inside)));
  std::string_view rest = inside.substr(name.size());
  const std::string_view brackets = rest.substr(0, rest.starts_with('[') ? rest.find(']') + 1 : 0);
  rest.remove_prefix(brackets.size());
  const std::optional<ShellWords> found = subscripted(name, without_ends(brackets, 1, 1));
  const bool counts_empty = rest.starts_with(':');
  const char operation = rest.size() > (counts_empty ? 1 : 0) ? rest[counts_empty ? 1 : 0] : '\0';
  const std::string_view word = without_ends(rest, counts_empty ? 2 : 1, 0);
  const bool is_missing = !found || (counts_empty && without_unset_gaps(join(*found, "")).empty());

  if (!rest.empty() && std::string_view("-=+?").find(operation) == npos) {
    fields.add(named_gap(opaque_gap(""), name), quoting);
  } else if (operation == '+') {
    add_text(is_missing ? "" : word, quoting, fields);
  } else if (is_missing && (operation == '-' || operation == '=')) {
    const std::string fallback = expand_whole(word);
    if (to_integer(fallback)) {
      numeric_defaults_.insert(name + "=" + fallback);
    }
    if (operation == '=') {
      assign(name, {fallback});
    }
    add_text(word, quoting, fields);
  } else {
    fields.add_each(found && (!is_missing || operation != '?') ? *found : ShellWords{unset_gap(name)},
                    quoting);
  }
}

std::string ShellVariables::command_output(std::string_view command) {
  command = without_leading_blanks(command);
  // Scripts put comments between continued lines in this way.
  if (command.starts_with('#')) {
    return "";
  }
  if (command.starts_with("expr ")) {
    std::string expression = expand_whole(command.substr(5));
    std::erase(expression, '\\');
    return calculate(expression);
  }
  return opaque_gap(command);
}

/// Returns the length of the expansion that `text` starts with.
size_t ShellVariables::add_dollar(std::string_view text, Quoting quoting, Fields& fields) {
  const std::string_view piece = text.substr(0, shell_piece_end(text, 0));
  if (piece.starts_with("$((") && piece.ends_with("))")) {
    fields.add(calculate(without_ends(piece, 3, 2)), quoting);
  } else if (piece.starts_with("$(") || piece.starts_with('`')) {
    fields.add(command_output(without_ends(piece, piece[0] == '`' ? 1 : 2, 1)), quoting);
  } else if (piece.starts_with("${")) {
    add_parameter(without_ends(piece, 2, 1), quoting, fields);
  } else if (const size_t length = parameter_length(text.substr(1)); length > 0) {
    const std::string_view name = text.substr(1, text.find_first_of(decimal_digits) == 1 ? 1 : length);
    add_parameter(name, quoting, fields);
    return 1 + name.size();
  } else {
    fields.add("$", quoting);
  }
  return piece.size();
}

void ShellVariables::add_text(std::string_view text, Quoting quoting, Fields& fields) {
  ++depth_;
  spend(text.size());
  const std::string_view escaped = quoting == Quoting::document ? "$`\\" : "$`\\\"";
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '$' || text[0] == '`') {
      length = add_dollar(text, quoting, fields);
    } else if (text.starts_with("\\\n")) {
      length = 2;
    } else if (text[0] == '\\' && text.size() > 1 &&
               (quoting == Quoting::none || escaped.find(text[1]) != npos)) {
      length = 2;
      fields.add(text.substr(1, 1), Quoting::double_quotes);
    } else if ((text[0] == '\'' && quoting == Quoting::none) ||
               (text[0] == '"' && quoting != Quoting::document)) {
      length = std::min(shell_piece_end(text, 0), text.size());
      const std::string_view inside = without_ends(text.substr(0, length), 1, 1);
      if (text[0] == '\'' || inside.empty()) {
        fields.add(inside, Quoting::double_quotes);
      } else {
        add_text(inside, Quoting::double_quotes, fields);
      }
    } else {
      fields.add(text.substr(0, 1), quoting);
    }
    text.remove_prefix(length);
  }
  --depth_;
}

ShellWords ShellVariables::expand(std::string_view word) {
  Fields fields(true);
  add_text(word, Quoting::none, fields);
  return fields.done();
}

std::string ShellVariables::expand_whole(std::string_view word) {
  Fields fields(false);
  add_text(word, Quoting::none, fields);
  return join(fields.done(), "");
}

std::string ShellVariables::expand_document(std::string_view text) {
  Fields fields(false);
  add_text(text, Quoting::document, fields);
  return join(fields.done(), "");
}

std::string ShellVariables::with_numbers_for_names(std::string_view expression) {
  std::string numbers;
  while (!expression.empty()) {
    const std::string name(expression.substr(0, shell_name_length(expression)));
    // A variable may hold an expression of its own.
    numbers += name.empty() ? std::string(1, expression[0]) : "(" + calculate("$" + name) + ")";
    expression.remove_prefix(std::max<size_t>(name.size(), 1));
  }
  return numbers;
}

std::string ShellVariables::calculate(std::string_view expression) {
  expression = without_leading_blanks(expression);
  const std::string target(expression.substr(0, shell_name_length(expression)));
  const std::string_view after = without_leading_blanks(expression.substr(target.size()));
  const bool assigns = after.starts_with('=') && !after.starts_with("==");
  const bool updates = after.find_first_of("+-*/") == 0 && after.find('=') == 1;
  const bool steps = after.starts_with("++") || after.starts_with("--");
  ++depth_;
  std::string result;
  if (!target.empty() && (assigns || updates || steps)) {
    result = assigns ? calculate(after.substr(1))
                     : calculate(fmt::format("{}{}({})", target, after[0], steps ? "1" : after.substr(2)));
    assign(target, {result});
  } else {
    std::string text = expand_whole(expression);
    text = has_gap(text) ? text : with_numbers_for_names(text);
    const auto value = shell_arithmetic(text);
    result = value ? std::to_string(*value) : first_gap(text).value_or(opaque_gap(""));
  }
  --depth_;
  return result;
}

}  // namespace plumbline
