#pragma once

#include <optional>
#include <string>
#include <string_view>

// Bytes become UTF-8 through ICU.

namespace plumbline::inline core {

enum class InvalidBytes {
  refuse,  ///< there is no result
  escape,  ///< each is spelled \xNN, so that texts which differ in such a byte still differ
};

/// The encoding that the byte-order mark at the start of `bytes` names, or null if there is no mark.
const char* marked_encoding(std::string_view bytes);

/// Converts from `encoding`, which is UTF-8 if it is null. A byte-order mark is converted like any character.
std::optional<std::string> to_utf8(std::string_view bytes, const char* encoding, InvalidBytes invalid);

/// Spells NUL, and each byte that is not part of a well-formed UTF-8 character, as \xNN.
std::string escape_invalid_utf8(std::string_view text);

}  // namespace plumbline::inline core
