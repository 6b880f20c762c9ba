#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline {

using ShellWords = std::vector<std::string>;

/// A script's variables, and the expansion of words with them. What cannot be known becomes a gap. Every
/// variable is an array, as in bash. Throws InputError, naming `source`, if the text grows without bound.
class ShellVariables {
 public:
  /// The `pinned` values hold whatever the script assigns.
  ShellVariables(std::string source, std::map<std::string, std::string> pinned);

  /// The fields of one word as written.
  ShellWords expand(std::string_view word);
  /// Without splitting, as in an assignment.
  std::string expand_whole(std::string_view word);
  std::string expand_document(std::string_view text);
  /// A number or a gap. The expression may assign to a variable.
  std::string calculate(std::string_view expression);

  void assign(const std::string& name, ShellWords values);
  void unset(const std::string& name) { values_.erase(name); }
  ShellWords values(const std::string& name) const;
  /// Sets $1 and the rest, and returns what they were.
  ShellWords exchange_parameters(ShellWords parameters);
  /// Counts a copy of a word against the limit on expansion. Throws InputError past it.
  void spend(size_t bytes);

  /// In the order of their first assignment.
  const std::vector<std::string>& assigned() const { return assigned_; }
  const std::set<std::string>& read() const { return read_; }
  /// The unset variables for which `${NAME:-default}` gave a number, as NAME=default.
  const std::set<std::string>& numeric_defaults() const { return numeric_defaults_; }

 private:
  class Fields;
  enum class Quoting { none, double_quotes, document };

  std::optional<ShellWords> look_up(const std::string& name);
  std::optional<ShellWords> subscripted(const std::string& name, std::string_view subscript);
  void add_text(std::string_view text, Quoting quoting, Fields& fields);
  size_t add_dollar(std::string_view text, Quoting quoting, Fields& fields);
  void add_parameter(std::string_view inside, Quoting quoting, Fields& fields);
  std::string command_output(std::string_view command);
  std::string with_numbers_for_names(std::string_view expression);

  std::string source_;
  std::map<std::string, std::string> pinned_;
  std::map<std::string, ShellWords> values_;
  ShellWords parameters_;
  std::vector<std::string> assigned_;
  std::set<std::string> read_;
  std::set<std::string> numeric_defaults_;
  size_t spent_bytes_ = 0;
  int depth_ = 0;
};

}  // namespace plumbline
