// Writes a profile of 1,024 ranks, 30 sizes and 100 samples to the given file, and reads it back. Prints the
// seconds that each took.

#include <numeric>

#include "core/cli/program.hpp"
#include "core/clock.hpp"
#include "profile/keys.hpp"
#include "profile/store.hpp"

namespace plumbline {
namespace {

constexpr int64_t ranks = 1024;
constexpr int64_t sizes = 30;
constexpr int64_t samples = 100;

Run large_run() {
  Run run{.id = new_run_id(), .program = "commsbench", .started = utc_timestamp(), .state = "complete"};
  for (int64_t rank = 0; rank < ranks; ++rank) {
    run.ranks.push_back({.host = fmt::format("node{}", rank / 8), .device_kind = "gpu", .device = "made up"});
  }
  for (int64_t power = 0; power < sizes; ++power) {
    const Collective collective{.elements = int64_t{2} << power};
    Measurement& row =
        run.measurements.emplace_back(collective_record(collective, "made up", {ranks, ranks / 8}));
    row.ranks.resize(ranks);
    std::iota(row.ranks.begin(), row.ranks.end(), 0);
    for (int64_t sample = 1; sample <= ranks * samples; ++sample) {
      row.sample_seconds.push_back(1e-3 + 1e-3 / static_cast<double>(sample + power));
    }
    row.time = summarize({row.sample_seconds.begin(), row.sample_seconds.begin() + samples});
  }
  return run;
}

ExitStatus time_profile(const std::vector<std::string>& words) {
  if (words.size() != 1 || std::filesystem::exists(words.front())) {
    throw InputError("give the name of one file that does not exist yet");
  }
  const Run run = large_run();
  const Stopwatch writing;
  ProfileWriter(words.front()).commit(run);
  const double write_seconds = writing.seconds();
  const Stopwatch reading;
  const Profile profile = read_profile(words.front());
  const double read_seconds = reading.seconds();
  if (profile.runs.at(0).measurements.at(sizes - 1).sample_seconds !=
      run.measurements.back().sample_seconds) {
    throw RunError("the samples came back changed");
  }
  print_answer(fmt::format("{{\"write\": {}, \"read\": {}}}\n", write_seconds, read_seconds));
  return ExitStatus::done;
}

}  // namespace
}  // namespace plumbline

int main(int argc, char** argv) {
  return plumbline::run_program("comms_profile",
                                [&] { return plumbline::time_profile({argv + 1, argv + argc}); });
}
