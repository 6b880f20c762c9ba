// cpp-httplib 0.11 gives its user neither a connection's socket nor a hook before the headers are complete,
// and its timeouts start again with every byte. Three guarantees therefore need us to hand it the socket's
// bytes: the limits on a client's headers and pace, cutting off the slowest client, and noticing that a
// client has left. All of HTTP itself is the library's.

#include "web/http/bounded_server.hpp"

#include <httplib.h>
#include <poll.h>
#include <sys/resource.h>

#include "core/clock.hpp"

namespace plumbline::inline web {
namespace {

class Connection final : public httplib::Stream {
 public:
  Connection(int socket, const ConnectionLimits& limits) : socket_(socket), limits_(limits) {}
  ~Connection() override {
    // Closing alone would not end the connection while a search's process holds a copy of the socket.
    cut_off();
    close(socket_);
  }

  void end_head() { is_in_head_ = false; }
  /// A client keeps us waiting from the start of its thread until its first bytes have been read.
  void start_waiting() { behind_since_ = steady_seconds(); }
  void cut_off() {
    is_cut_off_ = true;
    shutdown(socket_, SHUT_RDWR);
  }
  double age_seconds() const { return age_.seconds(); }
  /// While the client keeps us waiting, the time at which it fell behind; otherwise `forever_seconds`.
  /// One that was cut off stays the furthest behind until its thread ends, so that no other is cut off for
  /// it.
  double behind_since() const { return is_cut_off_ ? -forever_seconds : behind_since_.load(); }

  ssize_t read(char* data, size_t size) override {
    if (unread_.empty()) {
      const ssize_t count =
          transfer(POLLIN, [&] { return recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT); });
      if (count <= 0) {
        return count;
      }
      unread_ = {buffer_.data(), static_cast<size_t>(count)};
    }
    const auto count = static_cast<ssize_t>(unread_.copy(data, size));
    unread_.remove_prefix(count);
    return is_in_head_ && (head_bytes_ += count) > limits_.head_bytes ? -1 : count;
  }

  /// It may send only a part, and the library then calls again.
  ssize_t write(const char* data, size_t size) override {
    return transfer(POLLOUT, [&] { return send(socket_, data, size, MSG_DONTWAIT | MSG_NOSIGNAL); });
  }

  socket_t socket() const override { return socket_; }

  // Nothing here needs the rest, and the library's releases differ in which of them they declare.
  // NOLINTBEGIN(modernize-use-override)
  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  void get_remote_ip_and_port(std::string& /*address*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*address*/, int& /*port*/) const {}
  time_t duration() const { return 0; }
  // NOLINTEND(modernize-use-override)

 private:
  /// Repeats `attempt` until it moves bytes or fails. Waiting adds to the client's lag, and bytes reduce it.
  ssize_t transfer(short event, const std::function<ssize_t()>& attempt) {
    ssize_t count = 0;
    while ((count = attempt()) < 0 && errno == EAGAIN) {
      const double seconds_left = (is_in_head_ ? limits_.head_seconds : limits_.lag_seconds) - lag_seconds_;
      pollfd wanted{socket_, event};
      behind_since_ = steady_seconds() - lag_seconds_;
      const bool is_ready = seconds_left > 0 && poll(&wanted, 1, static_cast<int>(seconds_left * 1000)) > 0;
      lag_seconds_ = steady_seconds() - behind_since_;
      if (!is_ready) {
        return -1;
      }
    }
    behind_since_ = forever_seconds;
    // A small lead lets a busy transfer outlast every silent client. A large one would buy a long silence.
    constexpr double longest_lead_seconds = 1;
    if (count > 0 && !is_in_head_) {
      const double earned_seconds = static_cast<double>(count) / limits_.least_bytes_per_second;
      lag_seconds_ = std::max(lag_seconds_ - earned_seconds, -longest_lead_seconds);
    }
    return count;
  }

  int socket_;
  const ConnectionLimits& limits_;
  Stopwatch age_;
  bool is_in_head_ = true;
  int64_t head_bytes_ = 0;
  double lag_seconds_ = 0;
  std::atomic<double> behind_since_ = forever_seconds;
  std::atomic<bool> is_cut_off_ = false;
  /// The library reads headers one byte at a time.
  std::array<char, 16 * 1024> buffer_{};
  std::string_view unread_;
};

/// Hands each new socket over on the accepting thread, so that further clients wait in the kernel's queue.
class DirectQueue final : public httplib::TaskQueue {
 public:
  /// It is void in the library's earlier releases.
  using Accepted = decltype(std::declval<httplib::TaskQueue&>().enqueue({}));

  Accepted enqueue(std::function<void()> task) override {
    task();
    return static_cast<Accepted>(true);
  }
  void shutdown() override {}
};

/// The socket of the request that this thread serves.
thread_local int served_socket = -1;

class BoundedServer final : public httplib::Server {
 public:
  explicit BoundedServer(const ConnectionLimits& limits) : limits_(limits) {
    new_task_queue = [] { return new DirectQueue; };
  }

  ~BoundedServer() override {
    std::unique_lock lock(mutex_);
    std::ranges::for_each(connections_, &Connection::cut_off);
    ended_.wait(lock, [&] { return connections_.empty(); });
  }

 private:
  bool process_and_close_socket(socket_t socket) override {
    std::unique_lock lock(mutex_);
    const auto added = connections_.emplace(connections_.end(), socket, limits_);
    while (std::ssize(connections_) > limits_.connections || !start_thread(added)) {
      Connection& slowest = *std::ranges::min_element(connections_, {}, &Connection::behind_since);
      if (slowest.behind_since() < forever_seconds && slowest.age_seconds() > limits_.grace_seconds) {
        slowest.cut_off();
      }
      ended_.wait_for(lock, std::chrono::milliseconds(10));
    }
    return true;
  }

  /// It fails on a login node that allows a user fewer threads than our limit, and the server is then full.
  bool start_thread(std::list<Connection>::iterator connection) {
    connection->start_waiting();
    try {
      std::thread([this, connection] {
        serve_one_request(*this, *connection);
        const std::lock_guard lock(mutex_);
        connections_.erase(connection);
        ended_.notify_all();
      }).detach();
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  /// With a second request allowed, the body of a refused one would be read as that request.
  template <typename Self>
  static void serve_one_request(Self& self, Connection& connection) {
    served_socket = connection.socket();
    const auto after_head = [&](httplib::Request&) { connection.end_head(); };
    bool is_closed = false;
    // The library's later releases also take the address and port of each end.
    if constexpr (requires { self.process_request(connection, true, is_closed, after_head); }) {
      self.process_request(connection, true, is_closed, after_head);
    } else {
      self.process_request(connection, "", 0, "", 0, true, is_closed, after_head);
    }
  }

  ConnectionLimits limits_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::list<Connection> connections_;
};

}  // namespace

std::unique_ptr<httplib::Server> make_bounded_server(ConnectionLimits limits) {
  // Without a file descriptor to spare, no new client could be accepted and no search started.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    limits.connections = static_cast<int64_t>(std::min<rlim_t>(limits.connections, files.rlim_cur / 2));
  }
  return std::make_unique<BoundedServer>(limits);
}

std::function<bool()> abandonment_check() {
  return [socket = served_socket] {
    pollfd wanted{socket, POLLRDHUP};
    return poll(&wanted, 1, 0) > 0;
  };
}

}  // namespace plumbline::inline web
