#include "profile/store.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <random>
#include <set>
#include <thread>

#include "fixtures.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::MatchesRegex;
using testing::Not;

class Store : public testing::Test {
 protected:
  /// Reading and appending both refuse `file` with one line, and leave it alone.
  void expect_refusal(const std::string& reason) const {
    const std::string before = fs::is_regular_file(file) ? file_bytes(file) : "";
    const auto is_clear = AllOf(HasSubstr(file.string()), HasSubstr(reason), Not(HasSubstr("\n")));
    EXPECT_THAT(error_message([&] { read_profile(file); }), is_clear);
    EXPECT_THAT(error_message([&] { const ProfileWriter writer(file); }), is_clear);
    EXPECT_TRUE(!fs::is_regular_file(file) || file_bytes(file) == before);
    EXPECT_THAT(names_in(folder.path()), ElementsAre("run.h5"));
  }

  fs::path only_side_file() const { return folder.path() / names_in(folder.path()).at(1); }

  ScratchFolder folder;
  fs::path file = folder.path() / "run.h5";
};

TEST_F(Store, EveryFieldSurvivesLaterMerges) {
  std::map<std::string, std::string> written;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const auto run = random_run(new_run_id(), seed);
    written[run.id] = describe(run);
    commit_run(file, run);
  }

  const Profile profile = read_profile(file);

  ASSERT_EQ(profile.runs.size(), written.size());
  for (const auto& run : profile.runs) {
    EXPECT_EQ(describe(run), written[run.id]);
  }
  EXPECT_THAT(profile.warnings, IsEmpty());
  EXPECT_THAT(names_in(folder.path()), ElementsAre("run.h5"));
}

TEST_F(Store, ARunWithNoRowsRoundTrips) {
  commit_run(file, {.id = "bare"});
  EXPECT_EQ(describe(read_profile(file).runs.at(0)), describe({.id = "bare"}));
}

TEST_F(Store, LargeRunsRoundTrip) {
  auto wide = counting_run("wide", 30);
  wide.ranks.resize(1024);
  for (Measurement& measurement : wide.measurements) {
    measurement.time.samples = 100;
    measurement.ranks.resize(1024, 1023);
    measurement.sample_seconds.resize(1024 * 100, measurement.time.median_seconds / 7);
  }
  const auto many = counting_run("many", 10'000);
  commit_run(file, wide);
  commit_run(file, many);

  const Profile profile = read_profile(file);

  EXPECT_TRUE(describe(profile.runs.at(0)) == describe(many));
  for (size_t row = 0; row < 30; ++row) {
    EXPECT_TRUE(profile.runs.at(1).measurements.at(row).sample_seconds ==
                wide.measurements[row].sample_seconds);
  }
  EXPECT_LT(fs::file_size(file), 1.1 * 8 * 1024 * 30 * 100);
}

TEST_F(Store, VeryLongTextsRoundTrip) {
  auto run = counting_run("long", 300);
  run.command = std::string(200'000, 'c');
  run.documents["job"] = std::string(3'000'000, 'j');
  run.measurements[7].detail = std::string(100'000, 'd');
  commit_run(file, run);
  EXPECT_TRUE(describe(read_profile(file).runs.at(0)) == describe(run));
}

TEST_F(Store, SamplesCanBeLeftOut) {
  auto run = counting_run("a", 3);
  commit_run(file, run);
  for (Measurement& measurement : run.measurements) {
    measurement.sample_seconds.clear();
  }
  EXPECT_EQ(describe(read_profile(file, Samples::leave_out).runs.at(0)), describe(run));
}

TEST_F(Store, RunsComeOldestFirst) {
  commit_run(file, {.id = "a", .started = "2026-03-01T00:00:00.000000Z"});
  commit_run(file, {.id = "b", .started = "2026-01-01T00:00:00.000000Z"});
  ProfileWriter(file).checkpoint({.id = "c", .started = "2026-02-01T00:00:00.000000Z"});
  EXPECT_THAT(run_ids(read_profile(file)), ElementsAre("b", "c", "a"));
}

TEST_F(Store, ARunThatCouldNotBeReadBackIsNotWritten) {
  ProfileWriter writer(file);
  auto ragged = counting_run("ragged", 1);
  ragged.measurements[0].sample_seconds.pop_back();
  auto dangling = counting_run("dangling", 1);
  dangling.links.push_back({.measurement = 1});

  EXPECT_THAT(error_message<RunError>([&] { writer.commit(ragged); }),
              HasSubstr("7 samples, not 4 for each"));
  EXPECT_THAT(error_message<RunError>([&] { writer.commit(dangling); }), HasSubstr("measurement 1"));
  EXPECT_THAT(error_message<RunError>([&] { writer.commit({.id = "a/b"}); }), HasSubstr("'a/b'"));
  EXPECT_THAT(read_profile(file).runs, IsEmpty());
}

TEST_F(Store, OpeningAndCheckpointingLeaveTheProfileAlone) {
  commit_run(file, counting_run("a", 1));
  fs::create_hard_link(file, folder.path() / "same");
  const std::string before = file_bytes(file);

  ProfileWriter writer(file);
  writer.checkpoint(counting_run("b", 1));
  EXPECT_TRUE(fs::equivalent(file, folder.path() / "same"));

  writer.commit(counting_run("b", 1));
  EXPECT_TRUE(file_bytes(folder.path() / "same") == before) << "changed in place";
}

TEST_F(Store, ReadersSeeTheLatestCheckpointFromAnyThread) {
  ProfileWriter writer(file);
  writer.checkpoint(counting_run("a", 1));
  std::thread([&] { writer.checkpoint(counting_run("a", 2)); }).join();

  EXPECT_EQ(describe(read_profile(file).runs.at(0)), describe(counting_run("a", 2)));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("run.h5", MatchesRegex(R"(run\.h5\.a\.[0-9]+\.side)")));
}

TEST_F(Store, ARunGoesOnAfterAnotherWriterMergedItsCheckpoint) {
  ProfileWriter slow(file);
  slow.checkpoint(counting_run("a", 1));
  commit_run(file, counting_run("b", 1));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("run.h5"));
  EXPECT_EQ(read_profile(file).runs.at(0).measurements.size(), 1);

  slow.checkpoint(counting_run("a", 2));
  EXPECT_EQ(read_profile(file).runs.at(0).measurements.size(), 2);

  slow.commit(counting_run("a", 3));
  EXPECT_THAT(run_ids(read_profile(file)), ElementsAre("a", "b"));
  EXPECT_EQ(read_profile(file).runs.at(0).measurements.size(), 3);
}

TEST_F(Store, AnEarlierRevisionNeverReplacesALaterOne) {
  ProfileWriter writer(file);
  writer.checkpoint(counting_run("a", 1));
  const fs::path early = only_side_file();
  const std::string early_bytes = file_bytes(early);
  writer.commit(counting_run("a", 2));
  folder.write(early.filename().string(), early_bytes);

  EXPECT_EQ(read_profile(file).runs.at(0).measurements.size(), 2);
  commit_run(file, counting_run("b", 1));
  EXPECT_EQ(read_profile(file).runs.at(0).measurements.size(), 2);
  EXPECT_THAT(names_in(folder.path()), ElementsAre("run.h5"));
}

TEST_F(Store, ANewWriterCanReviseARun) {
  commit_run(file, counting_run("a", 2));
  commit_run(file, counting_run("a", 1));
  EXPECT_EQ(describe(read_profile(file).runs.at(0)), describe(counting_run("a", 1)));
}

TEST_F(Store, ADamagedSideFileIsReportedAndNeitherMergedNorDeleted) {
  ProfileWriter(file).checkpoint(counting_run("a", 1, 10'000));
  const fs::path side = only_side_file();
  std::string bytes = file_bytes(side);
  bytes[bytes.size() / 2] ^= 1;
  folder.write(side.filename().string(), bytes);

  commit_run(file, counting_run("b", 1));

  const Profile profile = read_profile(file);
  EXPECT_THAT(run_ids(profile), ElementsAre("b"));
  EXPECT_THAT(profile.warnings, ElementsAre(HasSubstr(side.string() + " is damaged")));
}

TEST_F(Store, AProfileWithALongerNameKeepsItsOwnSideFiles) {
  const fs::path other = folder.path() / "run.h5.old";
  ProfileWriter(other).checkpoint(counting_run("7", 1));
  commit_run(file, counting_run("b", 1));

  EXPECT_THAT(run_ids(read_profile(file)), ElementsAre("b"));
  EXPECT_THAT(read_profile(file).warnings, IsEmpty());
  EXPECT_THAT(run_ids(read_profile(other)), ElementsAre("7"));
}

TEST_F(Store, OnlyOurOwnOldDraftsAreCleanedUp) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  fs::last_write_time(folder.write("run.h5.0123456789abcdef.draft", "x"), long_ago);
  fs::last_write_time(folder.write("run.h5.notes.draft", "x"), long_ago);
  folder.write("run.h5.fedcba9876543210.draft", "x");

  commit_run(file, counting_run("a", 1));

  EXPECT_THAT(names_in(folder.path()),
              ElementsAre("run.h5", "run.h5.fedcba9876543210.draft", "run.h5.notes.draft"));
}

TEST_F(Store, LinksAndPermissionsSurvive) {
  const ScratchFolder elsewhere;
  const fs::path link = elsewhere.path() / "link.h5";
  fs::create_symlink(fs::relative(file, elsewhere.path()), link);
  commit_run(link, counting_run("a", 1));
  const auto private_mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(file, private_mode);

  ProfileWriter writer(link);
  writer.checkpoint(counting_run("b", 1));
  EXPECT_EQ(fs::status(only_side_file()).permissions(), private_mode);
  EXPECT_THAT(run_ids(read_profile(link)), ElementsAre("a", "b"));
  writer.commit(counting_run("b", 1));

  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(fs::status(file).permissions(), private_mode);
  EXPECT_THAT(run_ids(read_profile(file)), ElementsAre("a", "b"));
}

TEST_F(Store, AnEmptyFileCanBeWrittenButNotRead) {
  EXPECT_THAT(error_message([&] { read_profile(file); }), HasSubstr("does not exist"));
  folder.write("run.h5", "");
  EXPECT_THAT(error_message([&] { read_profile(file); }), HasSubstr("is empty"));

  const ProfileWriter writer(file);
  EXPECT_THAT(read_profile(file).runs, IsEmpty());
}

TEST_F(Store, CheckingCreatesNothing) {
  check_appendable(file);
  EXPECT_THAT(error_message([&] { check_appendable(folder.path() / "no/run.h5"); }), HasSubstr("folder"));
  EXPECT_THAT(error_message([&] { check_appendable(folder.path() / std::string(200, 'n')); }),
              HasSubstr("name"));
  EXPECT_THAT(names_in(folder.path()), IsEmpty());
}

TEST_F(Store, TextIsRefused) {
  folder.write("run.h5", "size,time\n8,1.5\n");
  expect_refusal("not a Plumbline profile");
}

TEST_F(Store, AFolderIsRefused) {
  fs::create_directory(file);
  expect_refusal("is a folder");
}

TEST_F(Store, APipeIsRefusedWithoutWaiting) {
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  expect_refusal("pipe");
}

TEST_F(Store, ATruncatedProfileIsRefused) {
  commit_run(file, random_run("a", 1));
  const std::string whole = file_bytes(file);
  for (const size_t length : {size_t{3}, size_t{8}, size_t{40}, whole.size() / 2, whole.size() - 1}) {
    folder.write("run.h5", whole.substr(0, length));
    expect_refusal("is damaged");
  }
}

TEST_F(Store, AProfileSpoiledDuringARunIsKeptAndSoIsTheRun) {
  ProfileWriter writer(file);
  folder.write("run.h5", "notes");

  const std::string message = error_message<RunError>([&] { writer.commit(counting_run("a", 1)); });

  EXPECT_THAT(message, AllOf(HasSubstr("not a Plumbline profile"), HasSubstr(only_side_file().string())));
  EXPECT_EQ(file_bytes(file), "notes");
  EXPECT_THAT(run_ids(read_profile(only_side_file())), ElementsAre("a"));
}

TEST_F(Store, CorruptionIsAnErrorOrHarmlessButNeverAWrongValue) {
  const auto run = random_run("a", 2);
  commit_run(file, run);
  const std::string whole = file_bytes(file);

  // In a child, so that whatever HDF5 prints is caught, and what it leaks on a bad file is not.
  Child reader([&](const Child& self) {
    std::mt19937_64 random(3);
    int refusals = 0;
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = whole;
      const size_t start = random() % bytes.size();
      const size_t end = std::min(bytes.size(), start + (size_t{1} << (random() % 10)));
      for (size_t at = start; at < end; ++at) {
        bytes[at] = trial % 3 == 0 ? '\0' : static_cast<char>(random());
      }
      folder.write("run.h5", bytes);
      try {
        if (describe(read_profile(file).runs.at(0)) != describe(run)) {
          self.say(fmt::format("wrong values in trial {}", trial));
        }
      } catch (const InputError&) {
        ++refusals;
      }
    }
    self.say(refusals > 150 ? "most were refused" : "few were refused");
  });

  EXPECT_THAT(reader.finish(), ElementsAre("most were refused"));
}

TEST(RunNames, IdsAreUniqueAndTimestampsHaveOneWidth) {
  std::set<std::string> ids;
  for (int count = 0; count < 1000; ++count) {
    ids.insert(new_run_id());
  }
  EXPECT_EQ(ids.size(), 1000);
  EXPECT_THAT(utc_timestamp(), MatchesRegex(R"([0-9]{4}(-[0-9]{2}){2}T[0-9]{2}(:[0-9]{2}){2}\.[0-9]{6}Z)"));
}

}  // namespace
}  // namespace plumbline
