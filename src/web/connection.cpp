#include "web/connection.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

namespace plumbline {

Connection::~Connection() {
  // Closing alone would not end it while a search's process holds a copy.
  shutdown(socket_, SHUT_RDWR);
  close(socket_);
}

bool Connection::await(short events, double seconds) const {
  pollfd wanted{socket_, events};
  return seconds > 0 && poll(&wanted, 1, static_cast<int>(std::ceil(seconds * 1000))) > 0;
}

ssize_t Connection::read(std::span<char> into) {
  if (unread_.empty()) {
    const double seconds = is_in_head_ ? limits_.head_seconds - age_.seconds() : limits_.pause_seconds;
    const int64_t bytes = is_in_head_ ? limits_.head_bytes - received_bytes_ : std::ssize(buffer_);
    if (bytes <= 0 || !await(POLLIN, seconds)) {
      return -1;
    }
    const ssize_t count =
        recv(socket_, buffer_.data(), std::min<size_t>(bytes, buffer_.size()), MSG_DONTWAIT);
    if (count <= 0) {
      return count;
    }
    received_bytes_ += count;
    unread_ = {buffer_.data(), static_cast<size_t>(count)};
  }
  const size_t count = unread_.copy(into.data(), into.size());
  unread_.remove_prefix(count);
  return static_cast<ssize_t>(count);
}

bool Connection::write(std::string_view bytes) {
  while (!bytes.empty() && await(POLLOUT, limits_.pause_seconds)) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) {
      break;
    }
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return bytes.empty();
}

}  // namespace plumbline
