#include "fixtures.hpp"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <random>
#include <stdexcept>

#include "core/files/files.hpp"
#include "core/text.hpp"
#include "profile/store.hpp"

namespace plumbline {
namespace {

/// Structured bindings stop compiling when a record gains a field, so none can be forgotten here.
template <typename Record>
void for_each_field(Record& record, const auto& visit) {
  const auto all = [&](auto&... fields) { (visit(fields), ...); };
  using Type = std::remove_const_t<Record>;
  if constexpr (std::is_same_v<Type, GroupPlacement>) {
    auto& [a, b] = record;
    all(a, b);
  } else if constexpr (std::is_same_v<Type, SuspectRecord>) {
    auto& [a, b, c, d] = record;
    all(a, b, c, d);
  } else if constexpr (std::is_same_v<Type, LinkRecord>) {
    auto& [a, b, c, d, e] = record;
    all(a, b, c, d, e);
  } else if constexpr (std::is_same_v<Type, OverlapRecord> || std::is_same_v<Type, MetricRecord>) {
    auto& [a, b, c, d, e, f] = record;
    all(a, b, c, d, e, f);
  } else if constexpr (std::is_same_v<Type, MeasurementKey> || std::is_same_v<Type, TimeSummary>) {
    auto& [a, b, c, d, e, f, g, h] = record;
    all(a, b, c, d, e, f, g, h);
  } else if constexpr (std::is_same_v<Type, RankRecord>) {
    auto& [a, b, c, d, e, f, g, h, i] = record;
    all(a, b, c, d, e, f, g, h, i);
  } else if constexpr (std::is_same_v<Type, CheckRecord>) {
    auto& [a, b, c, d, e, f, g, h, i, j] = record;
    all(a, b, c, d, e, f, g, h, i, j);
  } else if constexpr (std::is_same_v<Type, Measurement>) {
    auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r] = record;
    all(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r);
  } else {
    auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t] = record;
    all(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t);
  }
}

using TextMap = std::map<std::string, std::string>;

/// Every table gets this many rows, so that any smaller number is a valid reference.
constexpr int64_t table_rows = 6;

template <typename Value>
void randomize(Value& value, std::mt19937_64& random) {
  if constexpr (std::is_same_v<Value, bool>) {
    value = random() % 2 == 0;
  } else if constexpr (std::is_same_v<Value, int64_t>) {
    value = static_cast<int64_t>(random() % table_rows);
  } else if constexpr (std::is_same_v<Value, double>) {
    value = random() % 10 == 0 ? not_measured : std::uniform_real_distribution(0.0, 1.0)(random);
  } else if constexpr (std::is_same_v<Value, std::string>) {
    value = random() % 10 == 0 ? "" : fmt::format(" µs 測 😀\n{} ", random() >> (random() % 64));
  } else if constexpr (std::is_same_v<Value, TextMap>) {
    for (const char* name : {"job", "with/slash", "ünï"}) {
      randomize(value[name], random);
    }
  } else if constexpr (std::ranges::range<Value>) {
    value.resize(table_rows);
    for (auto& element : value) {
      randomize(element, random);
    }
  } else {
    for_each_field(value, [&](auto& field) { randomize(field, random); });
  }
}

template <typename Value>
void append_description(const Value& value, std::string& text) {
  if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
    text += fmt::format("{}|", value);
  } else if constexpr (std::is_same_v<Value, TextMap::value_type>) {
    text += fmt::format("{}={}|", value.first, value.second);
  } else if constexpr (std::ranges::range<Value>) {
    for (const auto& element : value) {
      append_description(element, text);
    }
    text += "\n";
  } else {
    for_each_field(value, [&](const auto& field) { append_description(field, text); });
  }
}

}  // namespace

Run random_run(const std::string& id, uint64_t seed) {
  std::mt19937_64 random(seed);
  Run run;
  randomize(run, random);
  run.id = id;
  for (Measurement& measurement : run.measurements) {
    measurement.flops = static_cast<int64_t>(random());
    measurement.ranks.resize(random() % 4);
    measurement.sample_seconds.resize(measurement.ranks.size() *
                                      static_cast<size_t>(measurement.time.samples));
    for (double& seconds : measurement.sample_seconds) {
      randomize(seconds, random);
    }
  }
  return run;
}

Run counting_run(const std::string& id, int64_t measurements, int64_t samples) {
  Run run{.id = id, .program = "commsbench", .ranks = {{.host = "n1"}, {.host = "n2"}}};
  for (int64_t row = 0; row < measurements; ++row) {
    const auto seconds = static_cast<double>(row + 1);
    run.measurements.push_back({.key = {.operation = "all_reduce", .shape = fmt::format("bytes={}", row)},
                                .time = {.samples = samples, .median_seconds = seconds},
                                .ranks = {0, 1},
                                .sample_seconds = std::vector(static_cast<size_t>(2 * samples), seconds)});
  }
  return run;
}

std::string describe(const Run& run) {
  std::string text;
  append_description(run, text);
  return text;
}

void commit_run(const std::filesystem::path& file, const Run& run) { ProfileWriter(file).commit(run); }

std::vector<std::string> run_ids(const Profile& profile) {
  std::vector<std::string> ids(profile.runs.size());
  std::ranges::transform(profile.runs, ids.begin(), &Run::id);
  return ids;
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

Child::Child(const std::function<void(const Child&)>& body) {
  std::array<int, 2> ends{};
  id_ = pipe(ends.data()) == 0 ? fork() : -1;
  if (id_ < 0) {
    throw std::runtime_error("cannot fork");
  }
  pipe_ = ends[id_ == 0 ? 1 : 0];
  close(ends[id_ == 0 ? 0 : 1]);
  if (id_ == 0) {
    try {
      dup2(pipe_, STDERR_FILENO);
      body(*this);
    } catch (const std::exception& error) {
      say(error.what());
    }
    _exit(0);
  }
}

Child::~Child() {
  if (id_ > 0) {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }
  close(pipe_);
}

void Child::say(const std::string& line) const { write_all(pipe_, line + "\n"); }

void Child::signal(int number) const {
  if (id_ > 0) {
    kill(id_, number);
  }
}

void Child::stop() const {
  signal(SIGSTOP);
  siginfo_t ignored{};
  waitid(P_PID, static_cast<id_t>(id_), &ignored, WSTOPPED | WEXITED | WNOWAIT);
}

std::string Child::next_line() const {
  std::string line;
  for (char letter = 0; read(pipe_, &letter, 1) == 1 && letter != '\n';) {
    line += letter;
  }
  return line;
}

std::vector<std::string> Child::finish() {
  std::string text;
  for (char letter = 0; read(pipe_, &letter, 1) == 1;) {
    text += letter;
  }
  int outcome = 0;
  waitpid(std::exchange(id_, 0), &outcome, 0);
  if (WIFSIGNALED(outcome) && WTERMSIG(outcome) != SIGKILL) {
    text += fmt::format("\ncrashed with signal {}", WTERMSIG(outcome));
  }
  return split(text, '\n');
}

std::string run_h5py(const std::filesystem::path& file, const std::string& code) {
  const std::string script =
      "import h5py, numpy as np, sys\nf = h5py.File(sys.argv[1], 'a')\n" + code + "\nf.close()";
  Child python([&](const Child&) {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execl(PLUMBLINE_SYSTEM_PYTHON, PLUMBLINE_SYSTEM_PYTHON, "-Xutf8", "-c", script.c_str(), file.c_str(),
          nullptr);
  });
  return join(python.finish(), "\n");
}

bool has_h5py() {
  Child python([](const Child& self) {
    execl(PLUMBLINE_SYSTEM_PYTHON, PLUMBLINE_SYSTEM_PYTHON, "-c",
          "import importlib.util as u; assert u.find_spec('h5py')", nullptr);
    self.say("no Python");
  });
  return python.finish().empty();
}

}  // namespace plumbline
