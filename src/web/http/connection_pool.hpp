#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>

#include "web/http/connection.hpp"

namespace plumbline {

struct PoolLimits {
  int64_t connections = 256;
  /// A client that has been waited for no longer than this keeps its place.
  double grace_seconds = 0.25;
};

/// Serves each connection on a thread of its own. When it is full, the slowest client gives way to the next,
/// so no number of slow ones can keep another out.
class ConnectionPool {
 public:
  ConnectionPool(const PoolLimits& limits, std::function<void(Connection&)> serve)
      : limits_(limits), serve_(std::move(serve)) {}
  ConnectionPool(const ConnectionPool&) = delete;
  ConnectionPool& operator=(const ConnectionPool&) = delete;
  /// Cuts the clients off, and waits for their threads.
  ~ConnectionPool();

  /// Takes the socket over, and returns once it is being served. One thread at a time may call it.
  void add(int socket);

 private:
  using Place = std::list<Connection>::iterator;

  bool start_thread(Place place);
  void cut_off_slowest() const;

  PoolLimits limits_;
  std::function<void(Connection&)> serve_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::list<Connection> connections_;
};

}  // namespace plumbline
