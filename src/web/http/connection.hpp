#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/clock.hpp"

namespace plumbline {

struct ConnectionLimits {
  /// Of a request's line and headers, which are read before the token can be checked.
  int64_t head_bytes = 64 * 1024;
  double head_seconds = 5;
  /// After them, the pace that a client must keep in both directions, and how far it may fall behind that.
  double least_bytes_per_second = 16 * 1024;
  double lag_seconds = 30;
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

  /// Whether the client has closed its end.
  bool is_abandoned() const;

  struct Delay {
    /// All the time that was spent waiting for the client.
    double waited_seconds = 0;
    /// The part of it that the client's bytes have not made up for.
    double lag_seconds = 0;
  };

  /// Empty unless the client is being waited for. Any thread may call this, and `cut_off`.
  std::optional<Delay> delay() const;
  /// Makes reading and writing fail.
  void cut_off() const;

 private:
  bool await(short events);
  void count_progress(ssize_t bytes);

  int socket_;
  ConnectionLimits limits_;
  bool is_in_head_ = true;
  int64_t received_bytes_ = 0;
  /// Both are without the wait that is going on.
  std::atomic<double> waited_seconds_ = 0;
  std::atomic<double> lag_seconds_ = 0;
  std::atomic<double> waiting_since_ = forever_seconds;
  /// Headers are asked for a byte at a time.
  std::array<char, 16 * 1024> buffer_{};
  std::string_view unread_;
};

}  // namespace plumbline
