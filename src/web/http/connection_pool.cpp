#include "web/http/connection_pool.hpp"

#include <system_error>
#include <thread>

namespace plumbline {

ConnectionPool::~ConnectionPool() {
  std::unique_lock lock(mutex_);
  for (const Connection& connection : connections_) {
    connection.cut_off();
  }
  ended_.wait(lock, [&] { return connections_.empty(); });
}

void ConnectionPool::add(int socket) {
  std::unique_lock lock(mutex_);
  const auto place = connections_.emplace(connections_.end(), socket);
  while (std::ssize(connections_) > limits_.connections || !start_thread(place)) {
    cut_off_slowest();
    ended_.wait_for(lock, std::chrono::milliseconds(10));
  }
}

/// A login node may allow a user fewer threads than the limit here, and the pool is then full sooner.
bool ConnectionPool::start_thread(Place place) {
  try {
    std::thread([this, place] {
      serve_(*place);
      const std::lock_guard lock(mutex_);
      connections_.erase(place);
      ended_.notify_all();
    }).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

void ConnectionPool::cut_off_slowest() const {
  const Connection* slowest = nullptr;
  Connection::Delay worst{.lag_seconds = -forever_seconds};
  for (const Connection& connection : connections_) {
    if (const auto delay = connection.delay(); delay && delay->lag_seconds > worst.lag_seconds) {
      slowest = &connection;
      worst = *delay;
    }
  }
  if (slowest != nullptr && worst.waited_seconds > limits_.grace_seconds) {
    slowest->cut_off();
  }
}

}  // namespace plumbline
