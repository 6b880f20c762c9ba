#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "web/http/http.hpp"

namespace plumbline {

struct RunnerLimits {
  int64_t running = 1;
  /// With those that wait for their turn.
  int64_t admitted = 1;
  double deadline_seconds = 0;
};

/// Runs long work in a forked process each time. A search heeds its time limit only once it has a plan, and
/// a thread cannot be stopped from outside; a process can, and gives its memory back too.
class SearchRunner {
 public:
  explicit SearchRunner(const RunnerLimits& limits) : limits_(limits) {}

  /// The JSON response of `work`, or a refusal. What `work` changes is lost. It is ended when the request's
  /// client leaves, or by a later request with the same `series` parameter, unless that is empty.
  HttpResponse run(const HttpRequest& request, const std::function<HttpResponse()>& work);

 private:
  class Ticket;

  RunnerLimits limits_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t running_ = 0;
  int64_t admitted_ = 0;
  int64_t tickets_ = 0;
  /// The newest ticket of each series, while it lasts.
  std::map<std::string, int64_t> newest_;
};

}  // namespace plumbline
