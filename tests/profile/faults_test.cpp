// Killing, stalling and starving real writers.

#include <gmock/gmock.h>
#include <grp.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <random>
#include <thread>

#include "core/text.hpp"
#include "fixtures.hpp"
#include "profile/storage/lock.hpp"
#include "profile/store.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr auto stale_lock_age = 100ms;
constexpr int64_t saves_per_run = 3;
constexpr uid_t nobody = 65534;

/// Saves runs of 1, 2, then 3 measurements until killed, saying "ID MEASUREMENTS" after each save.
void keep_writing(const fs::path& file, const std::string& name, const Child& self) {
  ProfileWriter writer(file, stale_lock_age);
  for (int64_t count = 0;; ++count) {
    const std::string id = fmt::format("{}-{}", name, count);
    for (int64_t rows = 1; rows <= saves_per_run; ++rows) {
      if (rows < saves_per_run) {
        writer.checkpoint(counting_run(id, rows));
      } else {
        writer.commit(counting_run(id, rows));
      }
      self.say(fmt::format("{} {}", id, rows));
    }
  }
}

void set_mode(const fs::path& path, mode_t mode) { ASSERT_EQ(chmod(path.c_str(), mode), 0); }

bool become(uid_t user) { return setgroups(0, nullptr) == 0 && setgid(user) == 0 && setuid(user) == 0; }

class Faults : public testing::Test {
 protected:
  Child& start_writer() {
    const std::string name = fmt::format("w{}", writers.size());
    return writers.emplace_back([&](const Child& self) { keep_writing(file, name, self); });
  }

  void note_saved(const std::string& line) {
    const auto words = split(line, ' ');
    ASSERT_EQ(words.size(), 2) << line;
    saved[words[0]] = to_integer(words[1]).value_or(saves_per_run + 1);
  }

  void await_saves(const Child& writer, int64_t count) {
    for (int64_t save = 0; save < count; ++save) {
      note_saved(writer.next_line());
    }
  }

  void kill_writer(Child& writer) {
    writer.signal(SIGKILL);
    for (const std::string& line : writer.finish()) {
      note_saved(line);
    }
  }

  /// Every run is whole, and at least as far along as its writer said or as an earlier read showed.
  void expect_nothing_lost() {
    const Profile profile = read_profile(file);
    EXPECT_THAT(profile.warnings, IsEmpty());
    std::map<std::string, int64_t> found;
    for (const auto& run : profile.runs) {
      EXPECT_TRUE(found.emplace(run.id, std::ssize(run.measurements)).second) << run.id << " is there twice";
      EXPECT_EQ(describe(run), describe(counting_run(run.id, found[run.id])));
    }
    for (const auto& [id, rows] : saved) {
      EXPECT_GE(found[id], rows) << id;
    }
    saved = found;
  }

  bool is_locked() const {
    std::error_code absent;
    return !fs::is_empty(lock_folder, absent) && !absent;
  }

  /// Every other writer must be stopped, so that the lock can only be this one's.
  void stop_while_holding_lock(const Child& writer) const {
    for (writer.stop(); !is_locked(); writer.stop()) {
      writer.signal(SIGCONT);
      std::this_thread::sleep_for(200us);
    }
  }

  void pause_up_to(std::chrono::microseconds longest) {
    std::this_thread::sleep_for(longest * std::uniform_real_distribution(0.0, 1.0)(random));
  }

  ScratchFolder folder;
  fs::path file = folder.path() / "run.h5";
  fs::path lock_folder = folder.path() / "run.h5.lock";
  std::list<Child> writers;
  std::map<std::string, int64_t> saved;
  std::mt19937_64 random{11};
};

TEST_F(Faults, SigkillAtAnyMomentLosesNothingThatWasSaved) {
  commit_run(file, counting_run("earlier", 5));
  saved["earlier"] = 5;
  for (int round = 0; round < 24; ++round) {
    Child& writer = start_writer();
    await_saves(writer, round % saves_per_run);
    pause_up_to(15ms);
    kill_writer(writer);
    expect_nothing_lost();
  }

  ProfileWriter(file, stale_lock_age).commit(counting_run("last", 1));
  expect_nothing_lost();
  std::vector<std::string> litter = names_in(folder.path());
  std::erase(litter, "run.h5");
  EXPECT_THAT(litter, Each(EndsWith(".draft")));
}

TEST_F(Faults, WritersThatAreKilledAndStalledAtRandomKeepEverySave) {
  std::vector<Child*> running = {&start_writer(), &start_writer(), &start_writer(), &start_writer()};
  for (int round = 0; round < 12; ++round) {
    Child*& victim = running[random() % running.size()];
    await_saves(*victim, 2);
    pause_up_to(20ms);
    if (round % 2 == 0) {
      kill_writer(*victim);
      victim = &start_writer();
    } else {
      victim->stop();
      pause_up_to(2 * stale_lock_age);
      victim->signal(SIGCONT);
    }
  }
  for (Child* writer : running) {
    await_saves(*writer, saves_per_run);
    kill_writer(*writer);
  }
  expect_nothing_lost();
}

TEST_F(Faults, AWriterStoppedWhileHoldingTheLockUndoesNothingWhenItWakes) {
  Child& sleeper = start_writer();
  await_saves(sleeper, 1);
  for (int round = 0; round < 6; ++round) {
    pause_up_to(10ms);
    stop_while_holding_lock(sleeper);
    const std::string id = fmt::format("meanwhile-{}", round);
    ProfileWriter(file, stale_lock_age).commit(counting_run(id, 2));
    saved[id] = 2;
    sleeper.signal(SIGCONT);
    await_saves(sleeper, 2 * saves_per_run);
  }
  kill_writer(sleeper);
  expect_nothing_lost();
}

TEST_F(Faults, ReadersThatRaceWithWritersNeverSeeARunGoBack) {
  Child& first = start_writer();
  Child& second = start_writer();
  for (int round = 0; round < 20 && saved.size() < 60; ++round) {
    await_saves(round % 2 == 0 ? first : second, 1);
    expect_nothing_lost();
  }
}

TEST_F(Faults, AWriterWhoseLockWasBrokenMergesAgain) {
  Child& sleeper = start_writer();
  await_saves(sleeper, 1);
  for (int round = 0; round < 6; ++round) {
    stop_while_holding_lock(sleeper);
    fs::remove(lock_folder / names_in(lock_folder).at(0));
    sleeper.signal(SIGCONT);
    await_saves(sleeper, 2 * saves_per_run);
  }
  kill_writer(sleeper);
  expect_nothing_lost();
}

TEST_F(Faults, AReaderStalledWhileItsSideFileIsReplacedOrMergedMissesNothing) {
  // In a crowded folder, the reader spends most of its time between a listing's start and its use.
  for (int count = 0; count < 2000; ++count) {
    folder.write(fmt::format("other-{}", count), "");
  }
  ProfileWriter writer(file);
  writer.commit(counting_run("a", 0));
  const Child reader([&](const Child& self) {
    while (true) {
      self.say(std::to_string(read_profile(file).runs.at(0).measurements.size()));
    }
  });

  int64_t seen = 0;
  for (int64_t rows = 1; rows <= 90; ++rows) {
    pause_up_to(3ms);
    reader.stop();
    if (rows % 3 == 0) {
      writer.commit(counting_run("a", rows));
    } else {
      writer.checkpoint(counting_run("a", rows));
    }
    reader.signal(SIGCONT);
    while (seen < rows) {
      const std::string line = reader.next_line();
      ASSERT_GE(to_integer(line).value_or(-1), seen) << line;
      seen = *to_integer(line);
    }
  }
}

TEST_F(Faults, ABrokenLockCannotPublish) {
  const auto deadline = ProfileLock::Clock::now() + 1min;
  ProfileLock stalled(file, 1h, deadline);
  ProfileLock impatient(file, 20ms, deadline);

  EXPECT_FALSE(stalled.publish("stale"));
  EXPECT_TRUE(impatient.publish("fresh"));
  EXPECT_EQ(file_bytes(file), "fresh");
}

TEST_F(Faults, ASlowButLiveOwnerKeepsTheLock) {
  ProfileLock owner(file, 80ms, ProfileLock::Clock::now() + 1min);

  const auto wait = [&] { const ProfileLock waiter(file, 1s, ProfileLock::Clock::now() + 1500ms); };

  EXPECT_THAT(error_message<RunError>(wait), HasSubstr("for too long"));
  EXPECT_TRUE(owner.publish("kept"));
}

TEST_F(Faults, AStaleLockFromAHostWhoseClockIsAheadIsBroken) {
  fs::create_directory(lock_folder);
  fs::last_write_time(folder.write("run.h5.lock/0123456789abcdef", ""),
                      fs::file_time_type::clock::now() + 24h);

  ProfileWriter(file, stale_lock_age).commit(counting_run("a", 1));

  EXPECT_THAT(names_in(folder.path()), ElementsAre("run.h5"));
}

TEST_F(Faults, SomeoneElsesFolderIsNotTakenForAStaleLock) {
  ProfileWriter writer(file, stale_lock_age);
  fs::create_directory(lock_folder);
  const fs::path thesis = folder.write("run.h5.lock/thesis.tex", "text");

  EXPECT_THAT(error_message<RunError>([&] { writer.commit(counting_run("a", 1)); }), HasSubstr("in the way"));
  EXPECT_EQ(file_bytes(thesis), "text");
  EXPECT_THAT(run_ids(read_profile(file)), ElementsAre("a"));
}

/// Needs room for each of two runs, but not for merging them. Says what a user would see and find.
void run_out_of_room(const fs::path& file, const Child& self) {
  commit_run(file, counting_run("earlier", 5, 3'000));
  const std::string before = file_bytes(file);
  ProfileWriter writer(file);
  self.say(error_message<RunError>([&] { writer.commit(counting_run("later", 20, 3'000)); }));
  self.say(error_message<RunError>([&] { writer.checkpoint(counting_run("later", 100, 3'000)); }));
  self.say(file_bytes(file) == before ? "unchanged" : "changed");
  self.say(counted(std::ssize(read_profile(file).runs.at(1).measurements), "measurement"));
  self.say(counted(std::ssize(names_in(file.parent_path())), "file"));
}

auto keeps_everything_and_says(const std::string& reason) {
  const auto message = AllOf(HasSubstr(reason), HasSubstr("as it was"), HasSubstr("run.h5.later."));
  return ElementsAre(message, message, "unchanged", "20 measurements", "2 files");
}

TEST_F(Faults, ALimitOnFileSizeKeepsTheProfileAndTheLastSideFile) {
  Child writer([&](const Child& self) {
    const rlimit limit{1'100'000, 1'100'000};
    setrlimit(RLIMIT_FSIZE, &limit);
    run_out_of_room(file, self);
  });
  EXPECT_THAT(writer.finish(), keeps_everything_and_says("ulimit -f"));
}

TEST_F(Faults, AFullDiskKeepsTheProfileAndTheLastSideFile) {
  Child writer([&](const Child& self) {
    if (unshare(CLONE_NEWNS) == 0 && mount("none", "/", "none", MS_REC | MS_PRIVATE, nullptr) == 0 &&
        mount("tmpfs", folder.path().c_str(), "tmpfs", 0, "size=1600k") == 0) {
      self.say("mounted");
      run_out_of_room(file, self);
    }
  });
  if (writer.next_line() != "mounted") {
    GTEST_SKIP() << "needs the right to mount a small file system";
  }
  EXPECT_THAT(writer.finish(), keeps_everything_and_says("No space left on device; free some space"));
}

TEST_F(Faults, UnwritablePathsAreFoundBeforeMeasuring) {
  const fs::path closed = folder.path() / "closed";
  fs::create_directory(closed);
  commit_run(file, counting_run("a", 1));
  commit_run(closed / "run.h5", counting_run("a", 1));
  fs::permissions(folder.path(), fs::perms::all);
  set_mode(file, 0444);
  set_mode(closed / "run.h5", 0666);
  set_mode(closed, 0555);

  Child user([&](const Child& self) {
    if (geteuid() != 0 || become(nobody)) {
      for (const fs::path& path : {file, closed / "run.h5", closed / "new.h5"}) {
        self.say(error_message([&] { const ProfileWriter writer(path); }));
      }
      self.say(read_profile(closed / "run.h5").runs.at(0).id);
    }
  });

  const auto denied = AllOf(HasSubstr("cannot write"), HasSubstr("Permission denied"));
  EXPECT_THAT(user.finish(), ElementsAre(denied, denied, denied, "a"));
  fs::permissions(closed, fs::perms::owner_all);
}

TEST_F(Faults, OneUserCanBreakAnothersStaleLockButNotReplaceTheirFileInAStickyFolder) {
  if (geteuid() != 0) {
    GTEST_SKIP() << "needs root, to act as two users";
  }
  fs::permissions(folder.path(), fs::perms::all);
  commit_run(file, counting_run("a", 1));
  set_mode(file, 0666);
  const auto commit_as = [&](uid_t user) {
    return Child([&](const Child&) {
             if (become(user)) {
               ProfileWriter(file, stale_lock_age).commit(counting_run("b", 1));
             }
           })
        .finish();
  };
  Child([&](const Child&) {
    const ProfileLock abandoned(file, 1h, ProfileLock::Clock::now() + 1min);
    _exit(0);
  }).finish();
  ASSERT_TRUE(is_locked());

  EXPECT_THAT(commit_as(nobody), IsEmpty());
  EXPECT_THAT(run_ids(read_profile(file)), ElementsAre("a", "b"));
  fs::permissions(folder.path(), fs::perms::all | fs::perms::sticky_bit);
  EXPECT_THAT(commit_as(nobody - 1), ElementsAre(HasSubstr("only its owner")));
}

}  // namespace
}  // namespace plumbline
