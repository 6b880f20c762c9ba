// Every reader, by every form in which people save its kind of file.

#include <gmock/gmock.h>

#include <algorithm>
#include <cctype>

#include "core/text.hpp"
#include "formats/logs.hpp"
#include "formats/readers.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;
using Text = const std::string&;
using Change = std::function<std::string(Text)>;

constexpr int json_files = settings_file | record_file | keyed_file;
constexpr int all_files = json_files | table_file | host_file | script_file | log_file | config_file;

Change swapping(Text from, Text to) {
  return [=](Text text) { return replaced(text, from, to); };
}

Change between(Text before, Text after = "") {
  return [=](Text text) { return before + text + after; };
}

Change then(const Change& first, const Change& second) {
  return [=](Text text) { return second(first(text)); };
}

Change instead(Text bytes) {
  return [=](Text) { return bytes; };
}

std::string upper(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return text;
}

/// Of ASCII text.
Change utf16(bool is_big_endian, bool has_mark = true) {
  return [=](Text text) {
    std::string bytes = !has_mark ? "" : is_big_endian ? "\xFE\xFF" : "\xFF\xFE";
    for (const char letter : text) {
      bytes += is_big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
    }
    return bytes;
  };
}

Change json_strings(bool keys, const Change& change) {
  return [=](std::string text) {
    for (size_t open = text.find('"'); open != std::string::npos;) {
      const size_t close = text.find('"', open + 1);
      const std::string inside = text.substr(open + 1, close - open - 1);
      const std::string changed = (text[close + 1] == ':') == keys ? change(inside) : inside;
      open = text.replace(open + 1, inside.size(), changed).find('"', open + changed.size() + 2);
    }
    return text;
  };
}

Change header(const Change& change) {
  return [=](Text text) { return change(text.substr(0, text.find('\n'))) + text.substr(text.find('\n')); };
}

Change rows(const Change& change) {
  return [=](Text text) {
    return text.substr(0, text.find('\n') + 1) + change(text.substr(text.find('\n') + 1));
  };
}

Change lines(Text before, Text after) {
  return [=](Text text) { return before + join(split(text, '\n'), after + "\n" + before) + after + "\n"; };
}

Change with_note(Text cell) { return then(header(between("", ",notes")), rows(lines("", "," + cell))); }

std::string header_repeated(Text text) {
  const std::vector<std::string> all = split(text, '\n');
  return join({all[0], all[1], "\xEF\xBB\xBF" + all[0], all[2]}, "\n");
}

struct Form {
  std::string name;
  int kinds;
  Change change;
  /// Empty for a form that must read like the clean file.
  std::string cause;
};

const Change semicolons = swapping(",", ";");
const Change decimal_commas = then(semicolons, swapping(".", ","));

std::vector<Form> text_forms() {
  return {
      {"clean", all_files, between("")},
      {"byte-order mark", all_files, between("\xEF\xBB\xBF")},
      {"marks of joined files", all_files, lines("\xEF\xBB\xBF", "")},
      {"PowerShell", all_files, then(swapping("\n", "\r\n"), utf16(false))},
      {"UTF-16, big-endian", all_files, utf16(true)},
      {"CRLF", all_files, swapping("\n", "\r\n")},
      {"CR", all_files, swapping("\n", "\r")},
      {"CRLF twice translated", all_files, swapping("\n", "\r\r\n")},
      {"no final line end", all_files, [](Text text) { return text.substr(0, text.size() - 1); }},
      {"blank lines", all_files, then(swapping("\n", "\n\n \t\n"), between("\n\n"))},
      {"blanks at line ends", all_files, swapping("\n", " \t\n")},
      {"no-break spaces", all_files, then(swapping("\n", " \n"), swapping(" ", "\xC2\xA0"))},
      {"zero-width spaces", all_files, swapping("\n", "\xE2\x80\x8B\n")},
      {"tabs for spaces", keyed_file | host_file | script_file, swapping(" ", "\t")},
      {"indented", all_files & ~script_file & ~config_file, lines("\t", "")},
      {"a comment in Latin-1", all_files & ~json_files, between("# r\xE9sum\xE9, \"first\n")},
      {"upper case", table_file | host_file, upper},
      {"colours", log_file, lines("\x1b[1;32m", "\x1b[0m")},
      {"coloured values", log_file, swapping(". ", ". \x1b[32m")},
      {"a launcher's tags", log_file, lines("[1,0]<stdout>:", "")},
      {"other output around it", log_file, between("Job 4711 starts, on 2 nodes\n", "real 0m1,234s\n")},
      {"empty", all_files, instead(""), " "},
      {"UTF-16 without a mark", all_files, utf16(false, false), "UTF-16 with a byte-order mark"},
      {"UTF-16 cut in a letter", all_files, then(utf16(false), between("", "x")), "cannot be decoded"},
      {"NULs after a crash", all_files, header(between("", "\n\0\0"s)), "line 2 has a NUL"},
      {"gzip", all_files, instead("\x1F\x8B\x08\0"s), "gunzip"},
      {"workbook", all_files, instead("PK\x03\x04\x14\0"s), "workbook"},
      {"rich text", all_files, between("{\\rtf1 ", "}"), "plain text"},
      {"Git LFS", all_files, instead("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
      {"one dash for two", script_file, swapping("--swiglu", "—swiglu"), "—swiglu has a typeset dash"},
      {"a dash and a hyphen", script_file, swapping("--swiglu", "–-swiglu"), "typeset dash"},
      {"curly quotes", script_file, swapping("--swiglu", "“--swiglu”"), "typeset dash or quote"},
  };
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of a std::function in a list.

std::vector<Form> json_forms() {
  const auto repeating = [](Text first, Text second) {
    return header(between("", fmt::format(R"("a": {}, "a": {},)", first, second)));
  };
  return {
      {"on one line", json_files, swapping("\n", "")},
      {"comments", json_files, swapping("\n", " /* 5\", NaN */ // \"x\n")},
      {"commas after last items", json_files, then(swapping("\n}", ",\n}"), swapping("]}", ",]}"))},
      {"keys in upper case", settings_file | record_file, json_strings(true, upper)},
      {"keys with spaces", settings_file | record_file, json_strings(true, between(" ", " "))},
      {"values in upper case", settings_file, json_strings(false, upper)},
      {"values with spaces", settings_file, json_strings(false, between(" ", " "))},
      {"quoted switches", settings_file, then(swapping("true", "\"true\""), swapping("false", "\"False\""))},
      {"single quotes", settings_file | record_file, swapping("\"", "'"), "straight double quotes"},
      {"curly quotes", settings_file | record_file, swapping("\"", "“"), "straight double quotes"},
      {"Python's words", json_files, repeating("True", "None"), "true, false and null in lower case"},
      {"Latin-1", json_files, header(between("", "\"\xE9t\xE9\": 1,")), "JSON is UTF-8"},
      {"a web page", settings_file | record_file, between("<!DOCTYPE html>\n"), "download the raw file"},
      {"a title", settings_file | record_file, between("\nMy file\n"), "line 2"},
      {"cut short", json_files, [](Text text) { return text.substr(0, text.size() - 2); }, "ends too early"},
      {"a key twice", record_file | keyed_file, repeating("1", "2"), "gives \"a\" twice"},
      {"too deep", json_files, repeating(std::string(64, '['), ""), "more than 64 levels"},
  };
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)

std::vector<Form> table_forms() {
  return {
      {"semicolons", table_file, semicolons},
      {"decimal commas", table_file, decimal_commas},
      {"tabs", table_file, swapping(",", "\t")},
      {"tabs and decimal commas", table_file, then(decimal_commas, swapping(";", "\t"))},
      {"all in quotes", table_file, then(swapping(",", "\",\""), lines("\"", "\""))},
      {"quoted decimal commas", table_file,
       then(then(decimal_commas, swapping(";", "\",\"")), lines("\"", "\""))},
      {"spaces around cells", table_file, swapping(",", " , ")},
      {"a title", table_file, between("Runs of May,,\n\"Jo, 5\" rack\n,,\n")},
      {"Excel's first line", table_file, then(semicolons, between("sep=;\n"))},
      {"a header in words", table_file, header(swapping("_", " "))},
      {"a header with hyphens", table_file, header(swapping("_", "-"))},
      {"a header as a comment", table_file, between("# ")},
      {"joined tables", table_file, header_repeated},
      {"empty rows", table_file, swapping("\n", "\n,,,\n")},
      {"a last separator", table_file, lines("", ",")},
      {"a last separator in rows", table_file, rows(lines("", ","))},
      {"pandas' index", table_file, then(header(between(",")), rows(lines("7,", "")))},
      {"R's blanks", table_file, swapping(",,\n", ",NA,NA\n")},
      {"a note of two lines", table_file, with_note("\"slow, \"\"very\"\"\n# see 1,2\"")},
      {"an inch mark", table_file, then(header(between("notes,")), rows(lines("19\" rack,", "")))},
      {"a note in Latin-1", table_file, with_note("caf\xE9")},
      {"an open quote", table_file, with_note("\"slow"), "line 2: a quoted cell is not closed"},
      {"bare decimal commas", table_file, swapping(".", ","), "that no number has a comma"},
      {"one bare decimal comma", table_file, then(with_note(""), swapping(".125", ",125")), "line 2 has"},
      {"cut in a row", table_file, [](Text text) { return text.substr(0, text.rfind(',')); }, "cut short"},
      {"both marks", table_file, then(semicolons, swapping(".25", ",25")), ".125', which may be"},
      {"a unit", table_file, swapping(".125", ".125 s"), ".125 s'; make it a plain number"},
  };
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)

/// The folder's name has spaces and accents.
class SavedForms : public testing::TestWithParam<Reader> {
 protected:
  SavedForms() { std::filesystem::create_directory(folder_.path() / folder_name); }

  std::filesystem::path save(const Reader& reader, Text bytes) const {
    return folder_.write(folder_name + "/" + reader.file_name, bytes);
  }

  /// Its meaning, or else the message.
  std::string outcome(const Reader& reader, Text bytes) const {
    std::string meaning;
    const std::string message = error_message([&] { meaning = reader.read(save(reader, bytes)); });
    return message == "no error" ? meaning : message;
  }

  std::string outcome(Text name, const Change& change) const {
    const std::vector<Reader> readers = all_readers();
    const Reader& reader = *std::ranges::find(readers, name, &Reader::name);
    EXPECT_NE(change(reader.sample), reader.sample);
    return outcome(reader, change(reader.sample));
  }

  const std::string folder_name = "Mes données 测试";

 private:
  ScratchFolder folder_;
};

TEST_P(SavedForms, ReadLikeTheCleanFileOrNameTheCause) {
  const Reader& reader = GetParam();
  for (const std::vector<Form>& forms : {text_forms(), json_forms(), table_forms()}) {
    for (const Form& form : forms) {
      if ((form.kinds & reader.kind) == 0) {
        continue;
      }
      const std::string found = outcome(reader, form.change(reader.sample));
      if (form.cause.empty()) {
        EXPECT_EQ(found, reader.meaning) << form.name;
      } else {
        EXPECT_THAT(found,
                    AllOf(HasSubstr(form.cause), testing::ContainsRegex("/" + reader.file_name + "|job.out")))
            << form.name;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Readers, SavedForms, testing::ValuesIn(all_readers()),
                         testing::PrintToStringParamName());

TEST_F(SavedForms, ThousandsAreReadOnlyWhereTheyLeaveNoDoubt) {
  for (const Change& change : {
           then(swapping("8192", "\"8,192\""), swapping("1600.5", "\"1,600.5\"")),
           then(decimal_commas, then(swapping("8192", "8.192"), swapping("1600,5", "1.600,5"))),
           then(decimal_commas, then(swapping("8192",
                                              "8\xE2\x80\xAF"
                                              "192"),
                                     swapping("1600,5", "1 600,5"))),
           then(semicolons, then(swapping("8192", "8'192"), swapping("1600.5", "1,600.5"))),
           then(swapping("8192", "8192.0"), swapping("1600.5", "+1.6005E+03")),
       }) {
    EXPECT_THAT(outcome("RunTable", change), AllOf(HasSubstr("true 1600.5 6.125;"), HasSubstr("4 8192 ")));
  }
  for (const auto& [change, cause] : std::vector<std::pair<Change, std::string>>{
           {then(decimal_commas, swapping("1600,5", "1.600")),
            "node_gbps is '1.600', which may be 1.6 or 1600"},
           {then(swapping(",", "\t"), swapping("1600.5", "1,600")), "'1,600', which may be 1.6 or 1600"},
           {swapping("8192", "8.000"), "line 3: seq is '8.000', which may be 8 or 8000"},
           {then(decimal_commas, swapping("8192", "8.000")), "which may be 8 or 8000"},
           {swapping("8192", "8.192"), "which may be 8.192 or 8192"},
           {swapping("8192", "81 92"), "make it a whole number"},
           {swapping("8192", "\"81,92\""), "make it a whole number"}}) {
    EXPECT_THAT(outcome("RunTable", change), HasSubstr(cause));
  }
}

TEST_F(SavedForms, AFigureThatGivesNoTimeIsLeftOut) {
  EXPECT_EQ(outcome("OsuLog", swapping("12.50", "1.0e-320")), "all_gather 4096 1025.75;left out;");
  EXPECT_EQ(outcome("SizingLog", swapping(": 0.000\n", ": -0.000\n")),
            "attention_score 8000000000 100;left out;");
}

TEST_F(SavedForms, OnlyAConfigIsReadAsPythonWould) {
  EXPECT_THAT(outcome("Cluster", swapping("79.5", "NaN")), HasSubstr("\"memory_gib\" is \"NaN\""));
  EXPECT_THAT(outcome("Cluster", swapping("16,", "16, \"gpus\": 8,")), HasSubstr("gives \"gpus\" twice"));
  EXPECT_THAT(outcome("Cluster", swapping("16,", "16, \"gpus\": 16,")), HasSubstr("h100-80gb 16 "));
  EXPECT_THAT(outcome("ModelConfig", swapping("\n}", ", \"hidden_size\": 512, \"x\": Infinity}")),
              HasSubstr("2 512 "));
  EXPECT_THAT(outcome("ModelConfig", header(between("", "\"Hidden_Size\": 512,"))), HasSubstr("2 1024 "));
}

}  // namespace
}  // namespace plumbline
