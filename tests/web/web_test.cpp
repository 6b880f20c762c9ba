#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <nlohmann/json.hpp>

#include "planner/memory/memory.hpp"
#include "planner/plan/plan_command.hpp"
#include "support/errors.hpp"
#include "web/fit_route.hpp"
#include "web/http/guard.hpp"
#include "web/job_inputs.hpp"
#include "web/search_runner.hpp"

namespace plumbline {
namespace {

HttpStatus status_for(const Guard& guard, const std::string& host,
                      const std::optional<std::string>& origin = std::nullopt) {
  const auto refusal = guard.refusal({"GET", "/api/models", {{"token", guard.token}}, host, origin});
  return refusal ? refusal->status : HttpStatus::ok;
}

TEST(Guard, TakesOnlyItsOwnNamesAsTheHost) {
  const Guard guard{"secret", {"login1"}};
  for (const char* host : {"localhost", "LocalHost:9000", "127.0.0.1:80", "[::1]", "[::1]:80", "login1:80"}) {
    EXPECT_EQ(status_for(guard, host), HttpStatus::ok) << host;
  }
  for (const char* host : {"", "other.example", "localhost.example:80", "127.0.0.1.example", "192.0.2.1:80",
                           "localhost:80@other.example", "login1.example", "[::2]:80"}) {
    EXPECT_EQ(status_for(guard, host), HttpStatus::forbidden) << host;
  }
}

TEST(Guard, TakesAnyAddressButNoOtherNameWhenItListensWidely) {
  const Guard guard{.token = "secret", .takes_addresses = true};
  EXPECT_EQ(status_for(guard, "192.0.2.1:80"), HttpStatus::ok);
  EXPECT_EQ(status_for(guard, "[2001:db8::1]:80"), HttpStatus::ok);
  EXPECT_EQ(status_for(guard, "192.0.2.1.example"), HttpStatus::forbidden);
}

TEST(Guard, TakesOnlyTheHostOrAProxyAsTheOrigin) {
  const Guard guard{.token = "secret", .proxy_names = {"proxy.example"}};
  for (const char* origin : {"http://localhost:80", "https://proxy.example"}) {
    EXPECT_EQ(status_for(guard, "localhost:80", origin), HttpStatus::ok) << origin;
  }
  for (const char* origin :
       {"", "null", "http://localhost:81", "http://other.example", "ftp://localhost:80"}) {
    EXPECT_EQ(status_for(guard, "localhost:80", origin), HttpStatus::forbidden) << origin;
  }
}

TEST(JobInputs, RefusesEveryOptionThatTakesAPath) {
  const ServedProfiles none;
  int refused = 0;
  for (const Command& command : {memory_command(), search_command(), predict_command()}) {
    for (const Option& option : command.options) {
      // The values of these two keys are a file's contents.
      if (option.value_name.find("FILE") != std::string::npos && option.name != "cluster" &&
          option.name != "config") {
        const std::string message =
            error_message([&] { JobInputs(command, {{option.name, "a.json"}}, none); });
        EXPECT_TRUE(message.starts_with("--" + option.name)) << option.name << ": " << message;
        ++refused;
      }
    }
  }
  EXPECT_GE(refused, 20);
}

TEST(HeaderStore, ForgetsWhatWasUsedLongestAgo) {
  const std::string bytes(1'000'000, 'x');
  HeaderStore store(2'500'000);
  const std::string first = store.add({"first", bytes});
  const std::string second = store.add({"second", bytes});
  ASSERT_TRUE(store.find(first));
  const std::string third = store.add({"third", bytes});
  EXPECT_FALSE(store.find(second));
  EXPECT_EQ(store.find(first).value().name, "first");
  EXPECT_EQ(store.find(third).value().name, "third");
}

HttpRequest in_series(const std::string& name) { return {.query = {{"series", name}}}; }

HttpResponse endless() {
  while (true) {
    pause();
  }
}

TEST(SearchRunner, ReturnsALongAnswerWhole) {
  SearchRunner runner({1, 1, 60});
  const std::string body(3'000'000, 'x');
  const HttpResponse response =
      runner.run(in_series(""), [&] { return HttpResponse{HttpStatus::bad_request, body}; });
  EXPECT_EQ(response.status, HttpStatus::bad_request);
  EXPECT_TRUE(response.body == body);
}

TEST(SearchRunner, EndsWorkThatNeverReturnsAndGoesOn) {
  SearchRunner runner({1, 1, 0.05});
  EXPECT_EQ(runner.run(in_series("a"), endless).status, HttpStatus::timed_out);
  EXPECT_EQ(runner.run(in_series("a"), endless).status, HttpStatus::timed_out);
}

struct EndlessWork {
  std::future<HttpResponse> response;
  pid_t process = 0;
};

/// Returns once it runs.
EndlessWork start_endless(SearchRunner& runner, const std::string& series) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  EndlessWork work{std::async(std::launch::async, [&runner, series, ends] {
    return runner.run(in_series(series), [&] {
      const pid_t own = getpid();
      return write(ends[1], &own, sizeof(own)) > 0 ? endless() : HttpResponse();
    });
  })};
  EXPECT_GT(read(ends[0], &work.process, sizeof(work.process)), 0);
  close(ends[0]);
  close(ends[1]);
  return work;
}

HttpResponse at_once() { return {}; }

TEST(SearchRunner, ANewerCallEndsOnlyItsOwnSeries) {
  SearchRunner runner({2, 3, 60});
  EndlessWork first = start_endless(runner, "a");
  EXPECT_EQ(runner.run(in_series("b"), at_once).status, HttpStatus::ok);
  EXPECT_EQ(first.response.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  EXPECT_EQ(runner.run(in_series("a"), at_once).status, HttpStatus::ok);
  EXPECT_EQ(first.response.get().status, HttpStatus::conflict);
}

TEST(SearchRunner, GivesUpWorkWhoseClientLeavesWhileItWaitsOrRuns) {
  SearchRunner runner({1, 2, 60});
  const auto leaving = [] {
    return HttpRequest{.is_abandoned = [checks = 0]() mutable { return ++checks > 2; }};
  };
  EndlessWork first = start_endless(runner, "a");
  EXPECT_EQ(runner.run(leaving(), at_once).status, HttpStatus::bad_request);
  EXPECT_EQ(runner.run(in_series("a"), at_once).status, HttpStatus::ok);
  EXPECT_EQ(runner.run(leaving(), endless).status, HttpStatus::bad_request);
}

TEST(SearchRunner, IsBusyWhileFullAndOutlivesWorkThatIsKilled) {
  SearchRunner runner({1, 1, 60});
  EndlessWork first = start_endless(runner, "");
  EXPECT_EQ(runner.run(in_series(""), at_once).status, HttpStatus::busy);
  ASSERT_GT(first.process, 0);
  kill(first.process, SIGKILL);
  EXPECT_NE(error_message<RunError>([&] { first.response.get(); }).find("from outside"), std::string::npos);
  EXPECT_EQ(runner.run(in_series(""), at_once).status, HttpStatus::ok);
}

}  // namespace
}  // namespace plumbline
