#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "metis/reader/profile_folder.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

std::string profile_text(const std::string& layer_figures) {
  return fmt::format(
      R"({{"execution_time": {{"forward_backward_time_ms": 7.5, "layer_compute_total_ms": {0}}},
                         "execution_memory": {{"layer_memory_total_mb": {0}}}}})",
      layer_figures);
}

TEST(MetisProfiles, OfAFolderAreOneModels) {
  const ScratchFolder folder;
  const auto refusal = [&] { return error_message([&] { read_metis_profiles(folder.path()); }); };
  EXPECT_THAT(refusal(), testing::HasSubstr("holds no profile"));
  folder.write("DeviceType.A_tp1_bs2.json", profile_text("[1, 2, 4]"));
  folder.write("A_tp1_bs4.json", profile_text("[1, 2, 4]"));
  const MetisProfileFolder read = read_metis_profiles(folder.path());
  EXPECT_EQ(read.profiles.at({"A", 1, 2}).sync_ms, 0.5);
  EXPECT_THAT(read.warnings, testing::ElementsAre(testing::HasSubstr("A_tp1_bs4.json")));
  folder.write("DeviceType.A_tp1_bs16.json", profile_text("[1, 2]"));
  EXPECT_THAT(refusal(), testing::HasSubstr("2 layers but"));
}

}  // namespace
}  // namespace plumbline
