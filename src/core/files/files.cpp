#include "core/files/files.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "core/error.hpp"
#include "core/files/file_uses.hpp"
#include "core/files/input_text.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline::inline core {

namespace fs = std::filesystem;

std::string read_text_file(const fs::path& file, int64_t limit_bytes) {
  record_use(file, FileUse::read);
  std::ifstream stream(file, std::ios::binary);
  std::string bytes;
  std::array<char, 16384> block{};
  while (stream.read(block.data(), block.size()) || stream.gcount() > 0) {
    const std::string_view more(block.data(), static_cast<size_t>(stream.gcount()));
    size_t expected_bytes = bytes.size() + more.size();
    if (bytes.empty()) {
      check_starts_as_text(more, file.string());
      // A pipe has no size.
      std::error_code error;
      const uintmax_t size = fs::file_size(file, error);
      expected_bytes = error ? expected_bytes : std::max<size_t>(expected_bytes, size);
    }
    if (std::cmp_greater(expected_bytes, limit_bytes)) {
      throw InputError("{} is larger than {}, the limit for this kind of file; check the path", file.string(),
                       format_bytes(limit_bytes));
    }
    bytes.reserve(bytes.empty() ? expected_bytes : bytes.capacity());
    bytes += more;
  }
  if (!stream.eof()) {
    throw InputError("cannot read {}: {}; check the path", file.string(), std::strerror(errno));
  }
  return decode_text(std::move(bytes), file.string());
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<size_t>(written));
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace plumbline::inline core
