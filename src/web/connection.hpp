#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/clock.hpp"

namespace plumbline {

struct ConnectionLimits {
  /// Of a request's line and headers, which are read before the token can be checked.
  int64_t head_bytes = 64 * 1024;
  double head_seconds = 5;
  /// The longest silence after them.
  double pause_seconds = 30;
};

/// A client's socket, for one request. It is closed with this object.
class Connection {
 public:
  explicit Connection(int socket, ConnectionLimits limits = {}) : socket_(socket), limits_(limits) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  int socket() const { return socket_; }
  /// Lifts the head's limits.
  void end_head() { is_in_head_ = false; }

  /// The count of bytes, which may be fewer than fit; 0 at the end, and -1 on a failure or at a limit.
  ssize_t read(std::span<char> into);
  /// Whether all were sent.
  bool write(std::string_view bytes);

 private:
  bool await(short events, double seconds) const;

  int socket_;
  ConnectionLimits limits_;
  Stopwatch age_;
  bool is_in_head_ = true;
  int64_t received_bytes_ = 0;
  /// Headers are asked for a byte at a time.
  std::array<char, 16 * 1024> buffer_{};
  std::string_view unread_;
};

}  // namespace plumbline
