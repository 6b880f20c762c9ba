#pragma once

#include <memory>
#include <optional>
#include <string>

#include "web/http.hpp"

namespace httplib {
class Server;
}

namespace plumbline {

/// Requests that are served at once. Further ones wait their turn.
constexpr int server_threads = 64;

class HttpServer {
 public:
  /// The site must outlive the server.
  explicit HttpServer(Site& site);
  ~HttpServer();

  /// Returns the port, which the system chooses if `port` is 0; or nothing, if the address cannot be had.
  std::optional<int> listen(const std::string& host, int port);
  /// Returns only by throwing RunError.
  [[noreturn]] void serve();

 private:
  std::unique_ptr<httplib::Server> server_;
  int socket_ = -1;
};

}  // namespace plumbline
