#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace plumbline::inline frameworks {

/// What `[ ]`, or `[[ ]]` if `is_doubled`, answers for these expanded words, which have no unset gaps.
/// Nothing if that rests on a gap, on a file or on an operator that is not followed.
std::optional<bool> shell_condition(std::span<const std::string> words, bool is_doubled);

/// Whether `text` fits one of several shell patterns, which have spaces between them.
bool fits_any(const std::string& text, std::string_view patterns);

}  // namespace plumbline::inline frameworks
