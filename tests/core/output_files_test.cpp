#include <gmock/gmock.h>
#include <grp.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/files/file_system.hpp"
#include "core/files/files.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

TEST(OutputFiles, ReplacingKeepsASymbolicLinkEvenIfItDangles) {
  const ScratchFolder folder;
  folder.write("real.csv", "old");
  for (const std::string name : {"real.csv", "absent.csv"}) {
    const fs::path link = folder.path() / ("to " + name);
    fs::create_symlink(name, link);
    replace_file(link, "new");
    EXPECT_TRUE(fs::is_symlink(link));
    EXPECT_EQ(file_bytes(folder.path() / name), "new");
  }
}

TEST(OutputFiles, AWriterThatMadeNoCheckIsCheckedAllTheSame) {
  const ScratchFolder folder;
  const fs::path input = folder.write("input", "mine");
  read_text_file(input, 10);
  EXPECT_THAT(error_message<Error>([&] { replace_file(input, "new"); }), HasSubstr("an input"));
  EXPECT_EQ(file_bytes(input), "mine");
}

TEST(OutputFiles, AProfileThatAppearsAfterTheCheckIsKept) {
  const ScratchFolder folder;
  check_replaceable(folder.path() / "out");
  const fs::path file = folder.write("out", std::string(hdf5_signature));
  EXPECT_THAT(error_message<RunError>([&] { replace_file(file, "new"); }), HasSubstr("HDF5"));
  EXPECT_EQ(file_bytes(file), hdf5_signature);
}

TEST(OutputFiles, TheLongestNameCanBeWrittenAndALoopOfLinksCannot) {
  const ScratchFolder folder;
  const fs::path longest = folder.path() / std::string(255, 'x');
  replace_file(longest, "new");
  EXPECT_EQ(file_bytes(longest), "new");
  fs::create_symlink("loop", folder.path() / "loop");
  EXPECT_THAT(error_message([&] { check_replaceable(folder.path() / "loop"); }), HasSubstr("symbolic links"));
}

void replace_as_user(uid_t user, const fs::path& file) {
  if (setgroups(0, nullptr) == 0 && setgid(user) == 0 && setuid(user) == 0) {
    replace_file(file, "new");
  }
  _exit(0);
}

TEST(OutputFiles, AGroupThatCannotBeKeptPassesNoRightsToAnother) {
  if (geteuid() != 0) {
    GTEST_SKIP() << "needs root, to act as a user outside the file's group";
  }
  constexpr uid_t user = 4321;
  const ScratchFolder folder;
  fs::permissions(folder.path(), fs::perms::all);
  for (const auto& [before, after] : {std::pair{0660, 0600}, {0664, 0644}, {0604, 0600}}) {
    const fs::path file = folder.write("out", "old");
    ASSERT_EQ(chown(file.c_str(), user, user + 1), 0);
    fs::permissions(file, static_cast<fs::perms>(before));
    EXPECT_EXIT(replace_as_user(user, file), testing::ExitedWithCode(0), "");
    EXPECT_EQ(file_bytes(file), "new");
    EXPECT_EQ(static_cast<int>(fs::status(file).permissions()), after);
  }
}

}  // namespace
}  // namespace plumbline
