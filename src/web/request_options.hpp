#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/cli/options.hpp"
#include "core/json/json.hpp"

namespace plumbline::inline web {

/// Parses a request's body as an object, with `-` for `_` in its keys. Throws InputError.
Json parse_body(const std::string& text);

/// Removes a key that is not an option of the command, and returns its value, or null.
Json take_key(Json& body, const std::string& key);

/// The options of a request, in its order.
class RequestOptions {
 public:
  /// Every key of `body` must be an option of `command` that is among `allowed`. One whose value is a path is
  /// refused even then. Throws InputError.
  RequestOptions(const Command& command, const std::vector<std::string>& allowed, const Json& body);

  bool has(const std::string& name) const;
  /// Adds one of the server's own values, which may be a path. Under an empty name, the words appear only in
  /// the command line, as positional arguments.
  void prepend(const std::string& name, std::vector<std::string> words);

  Arguments arguments() const;
  /// The equivalent command line, quoted for a shell.
  std::string command_line() const;

 private:
  const Command& command_;
  std::vector<std::pair<std::string, std::vector<std::string>>> given_;
};

}  // namespace plumbline::inline web
