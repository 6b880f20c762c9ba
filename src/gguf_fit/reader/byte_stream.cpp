#include "gguf_fit/reader/byte_stream.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.hpp"
#include "core/files/file_uses.hpp"

namespace plumbline::inline gguf_fit {

ByteStream::ByteStream(const std::filesystem::path& file)
    : name_(file.string()), buffer_(buffer_bytes, '\0') {
  record_use(file, FileUse::read);
  descriptor_ = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) {
    throw InputError("cannot read {}: {}; check the path", name_, std::strerror(errno));
  }
  struct stat status{};
  if (fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode)) {
    size_ = status.st_size;
  }
}

ByteStream::~ByteStream() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

void ByteStream::refill(int64_t count) {
  if (descriptor_ < 0) {
    return;
  }
  int64_t held = std::ssize(waiting_);
  if (held > 0) {
    std::memmove(buffer_.data(), waiting_.data(), held);
  }
  while (held < count) {
    const ssize_t got = read(descriptor_, buffer_.data() + held, buffer_bytes - held);
    if (got == 0) {
      break;
    }
    if (got < 0 && errno != EINTR) {
      throw InputError("cannot read {}: {}; check the path", name_, std::strerror(errno));
    }
    held += std::max<ssize_t>(got, 0);
  }
  waiting_ = std::string_view(buffer_.data(), held);
}

bool ByteStream::skip_far(int64_t count) {
  while (count > 0) {
    const int64_t step = std::ssize(peek(std::min(count, buffer_bytes)));
    if (step == 0) {
      return false;
    }
    waiting_.remove_prefix(step);
    position_ += step;
    count -= step;
  }
  return true;
}

}  // namespace plumbline::inline gguf_fit
