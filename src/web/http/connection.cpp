#include "web/http/connection.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

namespace plumbline {

Connection::~Connection() {
  // Closing alone would not end it while a search's process holds a copy.
  cut_off();
  close(socket_);
}

void Connection::cut_off() const { shutdown(socket_, SHUT_RDWR); }

bool Connection::is_abandoned() const {
  pollfd wanted{socket_, POLLRDHUP};
  return poll(&wanted, 1, 0) > 0;
}

std::optional<Connection::Delay> Connection::delay() const {
  const double seconds = steady_seconds() - waiting_since_;
  return seconds < 0 ? std::nullopt : std::optional(Delay{waited_seconds_ + seconds, lag_seconds_ + seconds});
}

bool Connection::await(short events) {
  const double seconds_left = (is_in_head_ ? limits_.head_seconds : limits_.lag_seconds) - lag_seconds_;
  pollfd wanted{socket_, events};
  waiting_since_ = steady_seconds();
  const int ready = poll(&wanted, 1, static_cast<int>(std::ceil(std::max(seconds_left, 0.0) * 1000)));
  const double seconds = steady_seconds() - waiting_since_.exchange(forever_seconds);
  waited_seconds_ += seconds;
  lag_seconds_ += seconds;
  return ready > 0;
}

void Connection::count_progress(ssize_t bytes) {
  // A lead ranks a busy transfer behind every silent client. It is short, so that a burst buys no long
  // silence.
  constexpr double longest_lead_seconds = 1;
  if (!is_in_head_) {
    lag_seconds_ = std::max(lag_seconds_ - static_cast<double>(bytes) / limits_.least_bytes_per_second,
                            -longest_lead_seconds);
  }
}

ssize_t Connection::read(std::span<char> into) {
  if (unread_.empty()) {
    const int64_t bytes = is_in_head_ ? limits_.head_bytes - received_bytes_ : std::ssize(buffer_);
    if (bytes <= 0 || !await(POLLIN)) {
      return -1;
    }
    const ssize_t count =
        recv(socket_, buffer_.data(), std::min<size_t>(bytes, buffer_.size()), MSG_DONTWAIT);
    if (count <= 0) {
      return count;
    }
    received_bytes_ += count;
    count_progress(count);
    unread_ = {buffer_.data(), static_cast<size_t>(count)};
  }
  const size_t count = unread_.copy(into.data(), into.size());
  unread_.remove_prefix(count);
  return static_cast<ssize_t>(count);
}

bool Connection::write(std::string_view bytes) {
  while (!bytes.empty() && await(POLLOUT)) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count > 0) {
      count_progress(count);
      bytes.remove_prefix(count);
    } else if (count == 0 || errno != EAGAIN) {
      break;
    }
  }
  return bytes.empty();
}

}  // namespace plumbline
