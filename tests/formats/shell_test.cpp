#include <gmock/gmock.h>

#include <cstdlib>
#include <random>

#include "core/text.hpp"
#include "frameworks/shell/gaps.hpp"
#include "frameworks/shell/script.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// What the script passes to its `train` commands, in the form of `by_bash`.
std::string by_reading(const std::string& script) {
  std::string shown;
  for (const ShellCommand& command : trace_shell_script(script, "launch.sh").commands) {
    // The words of the shells that it runs in come first.
    if (const auto train = std::ranges::find(command.words, "train"); train != command.words.end()) {
      shown += without_gaps("<" + join({train, command.words.end()}, "><") + ">\n");
    }
  }
  return shown;
}

std::string by_bash(const std::string& script) {
  const ScratchFolder folder;
  folder.write("launch.sh",
               "set -f; train() { printf '<%s>' train \"$@\"; echo; }; export -f train\n" + script);
  const std::string command =
      "cd " + shell_quoted(folder.path().string()) + " && env -i bash launch.sh >shown";
  // NOLINTNEXTLINE(concurrency-mt-unsafe,cert-env33-c): the test has one thread, and bash is its reference.
  EXPECT_EQ(std::system(command.c_str()), 0) << script;
  return file_bytes(folder.path() / "shown");
}

TEST(ShellScript, ReadsAsBashRuns) {
  for (const std::string script :
       {"train a \\\n  'b c' \"d $((2 * (3 + 4)))\" e\\ f '' # g\n",
        "A='1  2'; B=$A; train $B \"$B\" x${B}y ${C:-3 4} \"${C:-3 4}\" ${A:+z} ${C:+z} ${D:=5}$D",
        "A=(a 'b c' # note\n d\\\n); A+=(e); train \"${A[@]}\" ${A[@]} \"${A[*]}\" ${A[1]} $A ${#A[@]}",
        "A=(); train \"${A[@]}\" \"x${A[@]}\"; S=\"--a 1 \\\n --b '2'\"; S+=' c'; train $S; eval train $S",
        "N=8; export M=$((N*2)) K=3; let L=M+K; ((N += 1)); train $M $L $N $(expr $K \\* 2)",
        "S=7B; if [ $S = 1B ]; then L=1; elif [[ $S == 7* && -n $S ]]; then L=2; else L=3; fi; train $L",
        "S=${1:-big}; case $S in small|tiny) L=1;; (b*) L=2 ;; *) L=3;; esac; train $L",
        "S=c; case $S in a|b|c) case 1 in 2) ;; esac && L=1;; c) L=2;; esac; case x in esac && train $L",
        "[ -z \"$X\" ] && A=1 || A=2; [ 3 -gt 4 ] || B=3; if ! (( A > 0 )); then B=4; fi; train $A $B",
        ("go() { local n=$1; train $n \"$@\"; }\nfunction twice { go a; go b c; }\nfor i in 1 2; do twice; "
         "done"),
        "C=\"train 'a b' \\$((1+1))\"; bash -c \"$C\" 2>&1 </dev/null",
        "A=1\nbash <<EOF\nB=2\ntrain $A \\$B\nEOF\nbash <<-'EOF'\n\tA=3; train $A\n\tEOF\n",
        "train a `# why` \\\n b#c $ 100% 2 >>shown",
        "A=2; f() { local A=8 B; B=1; }; f; (A=3); A=4 | :; A=5 true; train $A ${B-none}",
        "for A in 1 2 4 8; do [ $A = 1 ] && continue; [ $A -ge 4 ] && break; done; train $A",
        "A=1; for i in {1..3}; do A=$((A * 2)); done; while ((A < 50)); do ((A += 7)); done; train $A",
        "read -r A B <<< '4 x'; set -- $A $U 5 6; shift; f() { return 1; train no; }; f || train $B $# $1",
        "train $((2 ** 3 ** 2 - 7 / 2 * -1 % 2)) $[1 + 2]; export A=1; B=2 bash -c 'train $A $B $1' name 3",
        "while [[ $# -gt 0 ]]; do A=1; shift; done; A=2; unset A; train ${A-gone}"}) {
    const std::string expected = by_bash(script);
    EXPECT_THAT(expected, HasSubstr("<train>"));
    EXPECT_EQ(by_reading(script), expected) << script;
  }
}

TEST(ShellScript, RandomWordsExpandAsInBash) {
  const std::vector<std::string> pieces{
      ".a",          "'b c'",       "\"d $S\"",   "$S",         "\"$S\"",     "${E:-f g}",
      "\"${E}\"",    "$E",          "\\ ",        "\\\"",       "\"\\$\\x\"", "${A[@]}",
      "\"${A[@]}\"", "\"${A[*]}\"", "${A[1]}",    "$((N*N-1))", "'$S'",       "${E-h}",
      "${S:+i}",     "\"\"",        "${U:-${N}}", "\"it's\"",   "0+3",        "\"${U:-\"j k\"}\""};
  std::mt19937 random(6);
  std::string script = "S=' s  t '; E=; N=3; A=(x 'y z')\n";
  for (int line = 0; line < 300; ++line) {
    script += "train ";
    for (int piece = 0; piece < 6; ++piece) {
      script += pieces[random() % pieces.size()] + (random() % 3 == 0 ? " " : "");
    }
    script += "\n";
  }
  EXPECT_EQ(by_reading(script), by_bash(script));
}

TEST(ShellScript, WhatOnlyRunningWouldTellIsNamedAndNothingRuns) {
  const ScratchFolder folder;
  const std::string made = folder.path() / "made";
  const ShellTrace trace = trace_shell_script("TP=$1\nN=$(touch " + made + "); touch " + made + " >" + made +
                                                  "\ntrain $TP $((N * 8)) $DATA/x ${TP%b}",
                                              "f");
  ShellWords names;
  for (const Gap& gap : gaps_in(join(trace.commands.back().words, " "))) {
    names.push_back(gap.described());
  }
  EXPECT_THAT(names, ElementsAre("$TP (from $1 on line 1)", "$N (from $(touch ...) on line 2)",
                                 "$DATA on line 3", "${TP%...} on line 3"));
  EXPECT_FALSE(std::filesystem::exists(made));
}

TEST(ShellScript, WhatTheReadingRestsOnIsStated) {
  EXPECT_THAT(
      trace_shell_script("N=${NODES:-4}\n[ -n \"$B\" ] && A=2\n: ${DATA:?}\nsource gone.sh", "f").notes,
      ElementsAre(HasSubstr("any variable may be set by the missing file gone.sh on line 4"),
                  HasSubstr("as if it were given $DATA"), HasSubstr("nothing in $B on line 2"),
                  HasSubstr("defaults NODES=4")));
}

TEST(ShellScript, ASourcedFileIsFoundBesideTheScript) {
  const ScratchFolder folder;
  folder.write("sizes.sh", "L=12\n");
  const ShellTrace trace =
      trace_shell_script("source \"$(dirname \"$0\")/sizes.sh\"; train $L", folder.path() / "launch.sh");
  EXPECT_THAT(trace.commands.at(0).words, ElementsAre("train", "12"));
}

TEST(ShellScript, BrokenAndEndlessScriptsGetOneMessage) {
  const auto refusal = [](const std::string& script) { return error_message([&] { by_reading(script); }); };
  EXPECT_THAT(refusal("a\nb \"c\n\n"), HasSubstr("launch.sh, line 2: a quote"));
  EXPECT_THAT(refusal("a\nif b; then c\n"), HasSubstr("line 2: what starts here lacks 'fi'"));
  EXPECT_THAT(refusal("a\n)"), HasSubstr("line 2: ')' closes nothing"));
  EXPECT_THAT(refusal("a\nb $((1 / 0))"), HasSubstr("line 2: cannot calculate 1 / 0"));
  EXPECT_THAT(refusal("for i in {1..99999999999}; do :; done"), HasSubstr("expands too far"));
  EXPECT_THAT(refusal("f() { f; f; }; f"), HasSubstr("calls itself"));
  EXPECT_THAT(refusal("A=A; train $((A))"), HasSubstr("expands too far"));
  EXPECT_THAT(refusal("N='1 2 3 4 5 6 7 8'; A=a; for i in $N $N $N $N $N; do A=$A$A; done"),
              HasSubstr("expands too far"));
  EXPECT_THAT(refusal(join(std::vector<std::string>(5000, "{"), " ")), HasSubstr("nest"));
}

TEST(ShellScript, NoTextCrashesOrHangsTheReader) {
  const std::vector<std::string> pieces{
      "$",     "{",     "}",         "(",        ")",     "((",   "))",   "[[",     "]]",     "[",
      "]",     "'",     "\"",        "`",        "\\",    "\n",   " ",    " ",      " ",      ";",
      ";;",    "&&",    "|",         "<<",       ">",     "A",    "A=",   "=",      ":-",     "@",
      "#",     "1",     "if ",       "then ",    "fi ",   "for ", "in ",  "do ",    "done ",  "case ",
      "esac ", "eval ", "function ", "bash -c ", "test ", "let ", "\x01", "while ", "local ", "read ",
      "set ",  "trap ", "unset ",    "source ",  "break", "-",    "..",   "<",      "+"};
  std::mt19937 random(7);
  int read = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string script;
    for (auto count = random() % 12; count > 0; --count) {
      script += pieces[random() % pieces.size()];
    }
    read += error_message([&] { by_reading(script); }) == "no error" ? 1 : 0;
  }
  EXPECT_GT(read, 1000);
}

}  // namespace
}  // namespace plumbline
