#include "core/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "core/error.hpp"
#include "core/input_text.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline {
namespace {

namespace fs = std::filesystem;

fs::path behind_links(const fs::path& file) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(file, error), error);
  return error ? file : resolved;
}

/// Returns errno, or 0.
int write_file(const fs::path& file, std::string_view bytes, bool durable) {
  const int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    return errno;
  }
  const int failure = write_all(descriptor, bytes) && (!durable || fsync(descriptor) == 0) ? 0 : errno;
  return close(descriptor) != 0 && failure == 0 ? errno : failure;
}

}  // namespace

std::string read_text_file(const fs::path& file, int64_t limit_bytes) {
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

bool is_stream(const fs::path& file) {
  std::error_code ignored;
  return fs::is_other(file, ignored);
}

void check_replaceable(const fs::path& file) {
  std::error_code ignored;
  const auto refuse = [&](std::string_view reason) {
    throw InputError("cannot write {}: {}; choose another --output", file.string(), reason);
  };
  if (fs::is_directory(file, ignored)) {
    refuse("it is a folder");
  }
  if (fs::exists(file, ignored) && access(file.c_str(), W_OK) != 0) {
    refuse(std::strerror(errno));
  }
  if (!is_stream(file) && access((behind_links(file).parent_path() / ".").c_str(), W_OK | X_OK) != 0) {
    refuse(errno == ENOENT ? "its folder does not exist" : std::strerror(errno));
  }
}

void replace_file(const fs::path& file, std::string_view bytes) {
  int failure = 0;
  if (is_stream(file)) {
    failure = write_file(file, bytes, false);
  } else {
    const fs::path target = behind_links(file);
    const std::string draft = fmt::format("{}.{}.tmp", target.string(), getpid());
    failure = write_file(draft, bytes, true);
    if (failure == 0 && rename(draft.c_str(), target.c_str()) != 0) {
      failure = errno;
    }
    unlink(draft.c_str());
  }
  if (failure != 0) {
    throw RunError("cannot write {}: {}; free some space or choose another --output", file.string(),
                   std::strerror(failure));
  }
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

}  // namespace plumbline
