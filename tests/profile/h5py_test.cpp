// Profiles as an independent reader and editor meets them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/text.hpp"
#include "fixtures.hpp"
#include "profile/store.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class H5py : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_h5py()) {
      GTEST_SKIP() << "needs python3-h5py";
    }
    commit_run(file, counting_run("a", 3));
  }

  /// The code also has `run`, its table `m` of measurements, and `replace(group, name, **dataset)`.
  std::string python(const std::string& code) const {
    return run_h5py(file, R"(
run = f['runs/a']
m = run['measurements']
def replace(group, name, **dataset):
    del group[name]
    group.create_dataset(name, **dataset)
)" + code);
  }

  void expect_refusal(const std::string& reason) const {
    const std::string before = file_bytes(file);
    const auto is_clear = AllOf(HasSubstr(file.string()), HasSubstr(reason), Not(HasSubstr("\n")));
    EXPECT_THAT(error_message([&] { read_profile(file, Samples::load); }), is_clear);
    EXPECT_THAT(error_message([&] { read_profile(file, Samples::leave_out); }), is_clear);
    EXPECT_THAT(error_message([&] { const ProfileWriter writer(file); }), is_clear);
    EXPECT_TRUE(file_bytes(file) == before);
  }

  double median_seconds(size_t row) const {
    return read_profile(file).runs.at(0).measurements.at(row).time.median_seconds;
  }

  ScratchFolder folder;
  fs::path file = folder.path() / "run.h5";
  std::string manual = file_bytes(PLUMBLINE_FORMAT_MANUAL);
};

TEST_F(H5py, ReadsWhatWasWritten) {
  auto run = counting_run("b", 2, 2);
  run.notes = "caf\xe9 µs";
  run.measurements[1].detail = "測\xff";
  run.measurements[1].sample_seconds = {1, 2, 3, 4.5};
  commit_run(file, run);

  EXPECT_EQ(python(R"(
b = f['runs/b']
print(f.attrs['format'].decode(), f.attrs['format_version'], list(f['runs']), b.attrs['notes'].decode())
print(list(b['measurements/detail'].asstr()), list(b['ranks/host'].asstr()))
print(b['measurements/sample_offset'][:].tolist(), b['samples'][4:].tolist(), b['measurements/p99_seconds'][0]))"),
            R"(plumbline-profile 1 ['a', 'b'] caf\xE9 µs
['', '測\\xFF'] ['n1', 'n2']
[0, 4] [1.0, 2.0, 3.0, 4.5] nan)");
}

TEST_F(H5py, TheManualNamesEveryAttributeAndDatasetInItsOwnSection) {
  commit_run(file, random_run("full", 1));
  const auto lines = split(python(R"(
for name in [*f.attrs, *f['runs/full'].attrs, *f['runs/full']]:
    print('-', name)
for table, group in f['runs/full'].items():
    for column in group if isinstance(group, h5py.Group) else []:
        print(table, column))"),
                           '\n');

  ASSERT_GT(lines.size(), 100) << join(lines, "\n");
  for (const std::string& line : lines) {
    const auto words = split(line, ' ');
    std::string section = manual;
    for (size_t start = 0;
         words[0] != "-" && (start = manual.find("\n### ", start + 1)) != std::string::npos;) {
      section = manual.substr(start + 1, manual.find("\n#", start + 1) - start);
      if (section.substr(0, section.find('\n')).find("`" + words[0] + "`") != std::string::npos) {
        break;
      }
    }
    EXPECT_NE(section.find("`" + words.at(1) + "`"), std::string::npos) << line;
  }
}

TEST_F(H5py, TheManualsExampleRuns) {
  const std::string fence = "```python\n";
  const size_t start = manual.find(fence) + fence.size();
  const std::string example = manual.substr(start, manual.find("```", start) - start);

  EXPECT_THAT(run_h5py(file, "f.close()\nimport os\nos.chdir(os.path.dirname(sys.argv[1]))\n" + example),
              AllOf(HasSubstr("all_reduce bytes=2 [3. 3. 3. 3.]"), Not(HasSubstr("Traceback"))));
  EXPECT_EQ(median_seconds(2), 6);
}

TEST_F(H5py, ATimeEditedInPlaceIsReadAndSurvivesAMerge) {
  ASSERT_EQ(python("m['median_seconds'][1] = 0.123456789"), "");
  EXPECT_EQ(median_seconds(1), 0.123456789);
  commit_run(file, counting_run("b", 1));
  EXPECT_EQ(median_seconds(1), 0.123456789);
}

TEST_F(H5py, ReplacedColumnsMayHaveOtherTypes) {
  ASSERT_EQ(python(R"(
replace(m, 'median_seconds', data=np.array([0.5, 0.25, 4], '>f4'))
replace(m, 'min_seconds', data=[1, 2, 3])
replace(m, 'oversubscribed', data=[False, True, False])
replace(m, 'status', data=['ok', 'skipped', 'ok'])
run.attrs['notes'] = 'édité')"),
            "");
  commit_run(file, counting_run("b", 1));

  const auto run = read_profile(file).runs.at(0);
  EXPECT_EQ(run.notes, "édité");
  EXPECT_EQ(run.measurements.at(1).time.median_seconds, 0.25);
  EXPECT_EQ(run.measurements.at(1).time.min_seconds, 2);
  EXPECT_TRUE(run.measurements.at(1).oversubscribed);
  EXPECT_EQ(run.measurements.at(1).status, "skipped");
}

TEST_F(H5py, WhatALaterReleaseAddsIsIgnoredAndKept) {
  ASSERT_EQ(python(R"(
f.attrs['site'] = 'x'
f['extra'] = [1]
run.attrs['rack'] = 7
run['power/watts'] = [300]
m['joules'] = [1, 2, 3])"),
            "");
  commit_run(file, counting_run("b", 1));

  EXPECT_EQ(describe(read_profile(file).runs.at(0)), describe(counting_run("a", 3)));
  EXPECT_EQ(
      python(
          "print(f.attrs['site'], f['extra'][0], run.attrs['rack'], run['power/watts'][0], m['joules'][2])"),
      "x 1 7 300 3");
}

TEST_F(H5py, AMergeKeepsUnknownColumnsOfASideFile) {
  ProfileWriter(file).checkpoint(counting_run("b", 1));
  const fs::path side = folder.path() / names_in(folder.path()).at(1);
  ASSERT_EQ(run_h5py(side, "f['runs/b/measurements/joules'] = [5]"), "");
  commit_run(file, counting_run("c", 1));
  EXPECT_EQ(python("print(f['runs/b/measurements/joules'][0])"), "5");
}

TEST_F(H5py, AProfileThatAnEditorNeverClosedStillReads) {
  ASSERT_EQ(python("m['median_seconds'][0] = 9\nf.flush()\nimport os\nos._exit(0)"), "");
  commit_run(file, counting_run("b", 1));
  EXPECT_EQ(median_seconds(0), 9);
}

struct BadEdit {
  const char* name;
  const char* code;
  const char* reason;
};

class H5pyEdit : public H5py, public testing::WithParamInterface<BadEdit> {};

TEST_P(H5pyEdit, IsRefusedWithItsReason) {
  ASSERT_EQ(python(GetParam().code), "");
  expect_refusal(GetParam().reason);
}

const std::vector<BadEdit> bad_edits = {
    {"NewerVersion", "f.attrs['format_version'] = 2\ndel f['runs']",
     "format version 2, and this Plumbline reads version 1; upgrade"},
    {"ForeignFile", "f.attrs.clear()", "HDF5 file but not a Plumbline profile"},
    {"MissingColumn", "del m['median_seconds']", "measurements/median_seconds is missing"},
    {"ShortColumn", "replace(m, 'median_seconds', data=[1.0])", "median_seconds has length 1"},
    {"ShortSlices", "replace(m, 'rank_offset', data=[0])", "rank_offset has length 1"},
    {"TextForATime", "replace(m, 'median_seconds', data=['a', 'b', 'c'])", "should hold numbers"},
    {"Matrix", "replace(m, 'flops', data=[[1, 2]] * 3)", "should have one dimension"},
    {"OffsetPastTheSamples", "m['sample_offset'][2] = 2**63 - 1", "measurement 2 takes 8 values"},
    {"NegativeCount", "m['rank_count'][0] = -1", "measurement 0 takes -1 values"},
    {"OverlappingSlices", "m['sample_count'][0] = 24\nm['samples_per_rank'][0] = 12", "overlaps"},
    {"RaggedSamples", "m['samples_per_rank'][1] = 5", "8 samples, not 5 for each of 2 ranks"},
    {"HugeArray", "replace(run, 'samples', shape=(2**50,), dtype='f8', chunks=(8,))",
     "more than the file holds"},
    {"UnknownRank", "run['measurement_ranks'][0] = 2", "rank 2, which does not exist"},
};

INSTANTIATE_TEST_SUITE_P(Bad, H5pyEdit, testing::ValuesIn(bad_edits),
                         [](const auto& edit) { return std::string(edit.param.name); });

}  // namespace
}  // namespace plumbline
