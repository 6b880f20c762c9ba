#include "web/search_runner.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "core/cli/program.hpp"
#include "core/clock.hpp"
#include "core/files/files.hpp"
#include "core/text.hpp"

namespace plumbline::inline web {
namespace {

/// How often the server checks that an answer is still wanted.
constexpr std::chrono::milliseconds check_interval(20);

/// A child process that writes a three-digit status and a body to a pipe. The destructor kills it.
class Worker {
 public:
  explicit Worker(const std::function<HttpResponse()>& work) {
    // A process forked in between would hold this pipe open too.
    static std::mutex forking;
    const std::lock_guard lock(forking);
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) {
      throw RunError("cannot start a search: {}", std::strerror(errno));
    }
    const pid_t parent = getpid();
    process_ = fork();
    if (process_ == 0) {
      work_and_exit(work, parent, ends[1]);
    }
    const int error = errno;
    close(ends[1]);
    pipe_ = ends[0];
    if (process_ < 0) {
      close(pipe_);
      throw RunError("cannot start a search: {}", std::strerror(error));
    }
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
    close(pipe_);
  }

  /// Waits briefly for more output, and returns whether the process has ended.
  bool receive() {
    pollfd wanted{pipe_, POLLIN};
    if (poll(&wanted, 1, static_cast<int>(check_interval.count())) <= 0) {
      return false;
    }
    std::array<char, 1 << 16> buffer;
    // The analyzer counts the locking of a unique_lock twice; no lock is held here.
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection)
    const ssize_t count = read(pipe_, buffer.data(), buffer.size());
    received_.append(buffer.data(), std::max<ssize_t>(count, 0));
    return count == 0 || (count < 0 && errno != EINTR);
  }

  HttpResponse response() const {
    if (!received_.ends_with(end_mark)) {
      throw RunError(
          "the search was ended from outside, perhaps because memory ran out; hold more options fixed");
    }
    return {static_cast<HttpStatus>(to_integer(received_.substr(0, 3)).value()),
            received_.substr(3, received_.size() - 4)};
  }

 private:
  /// It marks a complete response, since no JSON text contains it.
  static constexpr char end_mark = '\0';

  [[noreturn]] static void work_and_exit(const std::function<HttpResponse()>& work, pid_t parent,
                                         int output) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent) {
      HttpResponse response;
      try {
        response = work();
      } catch (const std::exception&) {
        response = error_response(HttpStatus::failed, current_error().what());
      }
      write_all(output, std::to_string(static_cast<int>(response.status)) + response.body + end_mark);
    }
    _exit(0);
  }

  pid_t process_ = -1;
  int pipe_ = -1;
  std::string received_;
};

}  // namespace

/// One call's place among those that wait and run.
class SearchRunner::Ticket {
 public:
  Ticket(SearchRunner& runner, std::string series) : runner_(runner), series_(std::move(series)) {
    const std::lock_guard lock(runner_.mutex_);
    number_ = ++runner_.tickets_;
    is_admitted_ = ++runner_.admitted_ <= runner_.limits_.admitted;
    if (is_admitted_ && !series_.empty()) {
      runner_.newest_[series_] = number_;
    }
  }
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket() {
    const std::lock_guard lock(runner_.mutex_);
    --runner_.admitted_;
    runner_.running_ -= is_running_ ? 1 : 0;
    if (is_newest()) {
      runner_.newest_.erase(series_);
    }
    runner_.changed_.notify_all();
  }

  bool is_admitted() const { return is_admitted_; }

  /// Waits briefly for a free slot, and returns whether it got one.
  bool await_turn() {
    std::unique_lock lock(runner_.mutex_);
    is_running_ = runner_.changed_.wait_for(lock, check_interval,
                                            [&] { return runner_.running_ < runner_.limits_.running; });
    runner_.running_ += is_running_ ? 1 : 0;
    return is_running_;
  }

  bool is_replaced() const {
    const std::lock_guard lock(runner_.mutex_);
    return !is_newest();
  }

 private:
  bool is_newest() const {
    const auto newest = runner_.newest_.find(series_);
    return series_.empty() || (newest != runner_.newest_.end() && newest->second == number_);
  }

  SearchRunner& runner_;
  std::string series_;
  int64_t number_ = 0;
  bool is_admitted_ = false;
  bool is_running_ = false;
};

HttpResponse SearchRunner::run(const HttpRequest& request, const std::function<HttpResponse()>& work) {
  Ticket ticket(*this, request.parameter("series"));
  if (!ticket.is_admitted()) {
    return error_response(HttpStatus::busy, fmt::format("{} searches are running or waiting; try again soon",
                                                        limits_.admitted));
  }
  const auto reason_to_stop = [&]() -> std::optional<HttpResponse> {
    if (ticket.is_replaced()) {
      return error_response(HttpStatus::conflict, "a newer request of the same series took this one's place");
    }
    if (request.is_abandoned()) {
      return error_response(HttpStatus::bad_request,
                            "the client closed its end, which stops a search; keep it open for the answer");
    }
    return std::nullopt;
  };
  for (bool has_turn = false; !has_turn;) {
    has_turn = ticket.await_turn();
    if (auto response = reason_to_stop()) {
      return *response;
    }
  }
  const Stopwatch watch;
  Worker worker(work);
  while (!worker.receive()) {
    if (auto response = reason_to_stop()) {
      return *response;
    }
    if (watch.seconds() > limits_.deadline_seconds) {
      return error_response(
          HttpStatus::timed_out,
          fmt::format("there was no answer after {:g} s; hold more options fixed, use the command line, or "
                      "start `planner serve` with a higher --time-limit",
                      limits_.deadline_seconds));
    }
  }
  return worker.response();
}

}  // namespace plumbline::inline web
