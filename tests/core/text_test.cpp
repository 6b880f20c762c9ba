#include "core/text.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "core/files/files.hpp"
#include "core/json/json.hpp"
#include "core/statistics.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

TEST(Text, EverySavedFormDecodesAlike) {
  const std::string clean = "a\xC3\xA9\nb";
  for (const std::string& saved :
       {clean, "\xEF\xBB\xBF" + clean, "a\xC3\xA9\r\nb"s, "a\xC3\xA9\rb"s,
        "\xFF\xFE\x61\0\xE9\0\r\0\n\0\x62\0"s, "\xFE\xFF\0\x61\0\xE9\0\n\0\x62"s}) {
    EXPECT_EQ(decode_text(saved, "file"), clean);
  }
  EXPECT_THAT(error_message([] { decode_text("a\0b"s, "weights.bin"); }),
              HasSubstr("weights.bin is not a text file"));
}

TEST(Text, ShellWordsStayWords) {
  EXPECT_EQ(shell_quoted("--tp=2"), "--tp=2");
  EXPECT_EQ(shell_quoted("it's $(x)"), "'it'\\''s $(x)'");
  EXPECT_EQ(shell_quoted(""), "''");
}

TEST(Files, AMissingAnOversizedAndAFolderAreNamed) {
  const ScratchFolder folder;
  EXPECT_THAT(error_message([&] { read_text_file(folder.path() / "absent", 10); }),
              HasSubstr("No such file"));
  EXPECT_THAT(error_message([&] { read_text_file(folder.write("big", "12345"), 4); }),
              HasSubstr("larger than 4 B"));
  EXPECT_THAT(error_message([&] { read_text_file(folder.path(), 10); }), HasSubstr("cannot read"));
  EXPECT_THAT(error_message([&] { check_replaceable(folder.path() / "absent/out.csv"); }),
              HasSubstr("folder does not exist"));
}

TEST(JsonText, PythonsConstantsAreNullOutsideStringsOnly) {
  const Json read = parse_json(R"({"a": -Infinity, "b": "NaN \" Infinity", "c": NaN})", "file");
  EXPECT_EQ(read, Json({{"a", nullptr}, {"b", "NaN \" Infinity"}, {"c", nullptr}}));
  EXPECT_THAT(error_message([] { parse_json("{\n\"a\" 1}", "file"); }), HasSubstr("line 2"));
  EXPECT_THAT(error_message([] { parse_json(std::string(100000, '['), "file"); }), HasSubstr("levels deep"));
}

Table sample_table() {
  return {
      {{"name", "name"}, {"time_seconds", "time", Unit::seconds}, {"hidden"}, {"empty", "empty"}},
      {{"=SUM(A1)"s, 0.0015, int64_t{1} << 60, Cell()}, {"a,\"b\"\x1b"s, not_measured, int64_t{-2}, Cell()}}};
}

TEST(Tables, TextIsAlignedAndCannotDriveTheTerminal) {
  EXPECT_EQ(to_text(sample_table()), "name         time\n=SUM(A1)  1.50 ms\na,\"b\"           -\n");
}

TEST(Tables, CsvKeepsTextAsTextAndNumbersExact) {
  EXPECT_EQ(
      to_csv({sample_table()}),
      "name,time_seconds,hidden,empty\n'=SUM(A1),0.0015,1152921504606846976,\n\"a,\"\"b\"\"\x1b\",,-2,\n");
}

TEST(Tables, AnUnmeasuredFigureIsNullInJson) {
  EXPECT_TRUE(Json::parse(json_text(json_rows({sample_table()})))[1]["time_seconds"].is_null());
}

}  // namespace
}  // namespace plumbline
