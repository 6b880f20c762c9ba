#include "web/http/http_server.hpp"

#include <httplib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <atomic>

#include "core/cli/program.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "web/http/connection_pool.hpp"

namespace plumbline {
namespace {

/// Closing a connection with unread bytes loses the refusal, so this much of a body is read and dropped.
constexpr int64_t most_dropped_bytes = 128 * mebibyte;
constexpr int64_t most_large_body_bytes = 512 * mebibyte;

/// That of this thread's request. The library gives a handler no way to it.
const Connection*& current_connection() {
  thread_local const Connection* connection = nullptr;
  return connection;
}

class ConnectionStream final : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  ssize_t read(char* data, size_t size) override { return connection_.read({data, size}); }
  ssize_t write(const char* data, size_t size) override {
    return connection_.write({data, size}) ? static_cast<ssize_t>(size) : -1;
  }
  socket_t socket() const override { return connection_.socket(); }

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
  Connection& connection_;
};

/// Leaves each new socket on the accepting thread, so that further clients wait in the system's queue.
class DirectQueue final : public httplib::TaskQueue {
 public:
  /// It is void in earlier releases.
  using Accepted = decltype(std::declval<httplib::TaskQueue&>().enqueue({}));

  Accepted enqueue(std::function<void()> task) override {
    task();
    return static_cast<Accepted>(true);
  }
  void shutdown() override {}
};

/// Without a descriptor to spare, no new client could be accepted, and no search started.
PoolLimits pool_limits() {
  PoolLimits limits;
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    limits.connections = static_cast<int64_t>(std::min<rlim_t>(limits.connections, files.rlim_cur / 2));
  }
  return limits;
}

/// The library's own reading of a socket takes headers without end, from anybody, and its threads wait for
/// a client for as long as bytes trickle in.
class BoundedServer final : public httplib::Server {
  bool process_and_close_socket(socket_t socket) override {
    pool_.add(socket);
    return true;
  }

  /// One request only: the body of a refused request would be read as the next one.
  void serve(Connection& connection) {
    current_connection() = &connection;
    ConnectionStream stream(connection);
    process(*this, stream, [&](httplib::Request&) { connection.end_head(); });
  }

  /// Later releases also take the address and port of each end.
  template <typename Self>
  static bool process(Self& self, httplib::Stream& stream,
                      const std::function<void(httplib::Request&)>& after_head) {
    bool is_closed = false;
    if constexpr (requires { self.process_request(stream, true, is_closed, after_head); }) {
      return self.process_request(stream, true, is_closed, after_head);
    } else {
      return self.process_request(stream, "", 0, "", 0, true, is_closed, after_head);
    }
  }

  ConnectionPool pool_{pool_limits(), [this](Connection& connection) { serve(connection); }};
};

/// One body's part of the memory that large bodies may take together. Small ones are never refused.
class BodyAllowance {
 public:
  BodyAllowance() = default;
  BodyAllowance(const BodyAllowance&) = delete;
  BodyAllowance& operator=(const BodyAllowance&) = delete;
  ~BodyAllowance() { all_bytes() -= bytes_; }

  bool grow_to(int64_t body_bytes) {
    const int64_t more = std::max<int64_t>(body_bytes - mebibyte, 0) - bytes_;
    bytes_ += more;
    return more == 0 || (all_bytes() += more) <= most_large_body_bytes;
  }

 private:
  static std::atomic<int64_t>& all_bytes() {
    static std::atomic<int64_t> bytes = 0;
    return bytes;
  }

  int64_t bytes_ = 0;
};

httplib::Headers protective_headers() {
  return {{"Content-Security-Policy",
           "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
           "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
          {"X-Content-Type-Options", "nosniff"},
          {"Referrer-Policy", "same-origin"},
          {"Cross-Origin-Resource-Policy", "same-origin"},
          {"Cache-Control", "no-store"}};
}

HttpRequest head_of(const httplib::Request& request) {
  return {.method = request.method == "HEAD" ? "GET" : request.method,
          .path = request.path,
          .query = {request.params.begin(), request.params.end()},
          .host = request.get_header_value("Host"),
          .origin =
              request.has_header("Origin") ? std::optional(request.get_header_value("Origin")) : std::nullopt,
          .authorization = request.get_header_value("Authorization"),
          .is_abandoned = std::bind_front(&Connection::is_abandoned, current_connection())};
}

void fill(httplib::Response& response, const HttpResponse& answer) {
  response.status = static_cast<int>(answer.status);
  response.set_content(answer.body, std::string(answer.content_type));
  if (answer.status == HttpStatus::unauthorized) {
    response.set_header("WWW-Authenticate", "Bearer");
  }
}

/// The library has no switch for either. Its Brotli, at the highest quality, takes far longer than an answer.
void forgo_compression_and_ranges(const httplib::Request& request) {
  auto& own = const_cast<httplib::Request&>(request);
  own.headers.erase("Accept-Encoding");
  own.ranges.clear();
}

HttpResponse answer_with_body(Site& site, const httplib::Request& source,
                              const httplib::ContentReader& read) {
  if (source.is_multipart_form_data()) {
    return error_response(HttpStatus::unsupported_type, "this route takes no form; send the body as it is");
  }
  HttpRequest request = head_of(source);
  const int64_t most_bytes = site.most_body_bytes(request);
  const int64_t declared_bytes = to_integer(source.get_header_value("Content-Length")).value_or(0);
  const bool has_body = declared_bytes > 0 || source.has_header("Transfer-Encoding");
  // The bytes are counted as they come, since a chunked or compressed body declares nothing of use.
  int64_t bytes = 0;
  BodyAllowance allowance;
  bool has_room = true;
  const auto receive = [&](const char* data, size_t size) {
    bytes += static_cast<int64_t>(size);
    if (bytes <= most_bytes && has_room) {
      request.body.append(data, size);
      has_room = allowance.grow_to(bytes);
    }
    return bytes <= most_dropped_bytes;
  };
  const bool is_whole = !has_body || (declared_bytes <= most_dropped_bytes && read(receive));
  if (std::max(bytes, declared_bytes) > most_bytes) {
    return error_response(HttpStatus::too_large,
                          fmt::format("{} takes a body of up to {}", request.path, format_bytes(most_bytes)));
  }
  if (!has_room) {
    return error_response(HttpStatus::busy, "too many large files are being sent at once; try again soon");
  }
  return is_whole ? site.answer(std::move(request))
                  : error_response(HttpStatus::bad_request,
                                   "the body was cut short or came too slowly; send it again");
}

template <typename Answer>
HttpResponse or_failure(const Answer& answer) {
  try {
    return answer();
  } catch (const std::exception&) {
    return error_response(HttpStatus::failed, current_error().what());
  }
}

}  // namespace

HttpServer::HttpServer(Site& site) : server_(std::make_unique<BoundedServer>()) {
  using Handling = httplib::Server::HandlerResponse;
  server_->new_task_queue = [] { return new DirectQueue; };
  server_->set_default_headers(protective_headers());
  server_->set_tcp_nodelay(true);
  // The library's own choice, SO_REUSEPORT, would let two servers share a port unnoticed.
  server_->set_socket_options([this](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    socket_ = socket;
  });
  server_->set_pre_routing_handler([&site](const httplib::Request& source, httplib::Response& response) {
    forgo_compression_and_ranges(source);
    const HttpRequest request = head_of(source);
    const std::optional<HttpResponse> refusal = site.refusal(request);
    if (!refusal && request.method == "POST") {
      return Handling::Unhandled;
    }
    fill(response, refusal ? *refusal : or_failure([&] { return site.answer(request); }));
    return Handling::Handled;
  });
  server_->Post(".*", [&site](const httplib::Request& source, httplib::Response& response,
                              const httplib::ContentReader& read) {
    fill(response, or_failure([&] { return answer_with_body(site, source, read); }));
  });
}

HttpServer::~HttpServer() = default;

std::optional<int> HttpServer::listen(const std::string& host, int port) {
  const int bound = port == 0                           ? server_->bind_to_any_port(host)
                    : server_->bind_to_port(host, port) ? port
                                                        : -1;
  // The library's backlog of 5 makes a burst of clients wait a second for TCP to try again.
  return bound > 0 && ::listen(socket_, SOMAXCONN) == 0 ? std::optional(bound) : std::nullopt;
}

void HttpServer::serve() {
  server_->listen_after_bind();
  throw RunError("the server can accept no more connections; start it again");
}

}  // namespace plumbline
