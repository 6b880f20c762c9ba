#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace plumbline {

/// Reads and decodes a user's text file. Throws InputError if it is missing, binary or too large.
std::string read_text_file(const std::filesystem::path& file, int64_t limit_bytes);

/// Such as /dev/stdout or a named pipe, which must be written to once and not replaced.
bool is_stream(const std::filesystem::path& file);

/// Call it once for an output, before any work. Refuses an input, another output, HDF5 and the unwritable.
void check_replaceable(const std::filesystem::path& file);

/// Makes that check if nobody has. A failure leaves the old contents, and throws RunError.
void replace_file(const std::filesystem::path& file, std::string_view bytes);

/// Writes everything, or returns false with errno set.
bool write_all(int descriptor, std::string_view bytes);

}  // namespace plumbline
