#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

namespace plumbline {

/// Bash scripts that end, start no program but `python` and `probe`, and write only in their own folder.
class RandomScripts {
 public:
  explicit RandomScripts(unsigned seed) : random_(seed) {}

  /// It may source "part.sh".
  std::string script() {
    std::string text = "A=2; B=3 C=5; L=(1 2); FLAGS=(--swiglu)\n";
    // A function calls only those before it, so that none calls itself.
    for (functions_ = 0; functions_ < 2; ++functions_) {
      text += filled("f" + std::to_string(functions_) + "() { %I\n%I\n%I\n}\n", 2);
    }
    return text + filled("%S\n%S\n%S\n%S\n%G\n", 0);
  }

  /// Call it first, so that it calls no function.
  std::string sourced_part() {
    const std::string text = filled("%s\n%I\n", 3);
    may_source_ = true;
    return text;
  }

 private:
  /// Each % and letter becomes one of that letter's forms. %# is a number of its own for each form.
  std::string filled(const std::string& form, int depth) {
    const std::string own = std::to_string(++forms_);
    std::string text;
    for (size_t at = 0; at < form.size(); ++at) {
      const char letter = form[at] == '%' ? form[++at] : '\0';
      if (letter == '\0' || letter == '%') {
        text += form[at];
      } else if (letter == '#') {
        text += own;
      } else if (letter == 'F') {
        text += functions_ == 0 ? ":" : "f" + std::to_string(random_() % functions_);
      } else if (letter == 'P') {
        text += may_source_ ? "./part.sh" : "/dev/null";
      } else {
        const std::vector<std::string>& forms = grammar().at(depth > 3 ? simpler(letter) : letter);
        text += filled(forms[random_() % forms.size()], depth + (simpler(letter) == letter ? 0 : 1));
      }
    }
    return text;
  }

  static char simpler(char letter) {
    return letter == 'S' || letter == 'K' ? 's' : letter == 'E' ? 'e' : letter == 'C' ? 'c' : letter;
  }

  // clang-format off
  static const std::map<char, std::vector<std::string>>& grammar() {
    static const std::map<char, std::vector<std::string>> forms{
      {'V', {"A", "A", "B", "B", "C", "D", "U"}},
      {'N', {"0", "1", "2", "3", "4", "8"}},
      // Arithmetic.
      {'e', {"%N", "%N", "%V", "$A", "${B:-1}", "$#", "${#L[@]}"}},
      {'E', {"%e", "%e + %e", "%e*%e", "%E - %e", "(%E) * 2", "%e / 2", "%e %% 3", "%e > %e", "-%e", "!%e", "2**%N",
             "%e == %e || %e", "%e && %e", "%e <= %e"}},
      {'Y', {"%V++", "%V--", "%V += %e", "%V = %E", "%V*=2", "%V-=%E"}},
      {'y', {"++%V", "%V = %V = 3", "%V=1, %V=2", "1 + %V++", "%e ? (%V=1) : 2", "%e << 1", "0 && (%V = 7)", "L[1]=6",
             "%V <<= 1", "010", "0x10", "%e | 1", "10#4", "1 / %V", "-- %V", "2 - -%e"}},
      // Words: mostly those that are followed.
      {'W', {"%N", "%N", "%N", "%N", "$%V", "$%V", "\"$%V\"", "${%V}", "$((%E))", "$((%E))", "${%V:-%N}", "%w", "%w", "%x"}},
      {'w', {"''", "\"\"", "'%N %N'", "\"%N  $%V\"", "%N\\ %N", "${%V-%W}", "\"${%V:-%N %N}\"", "${%V:+%W}", "${%V+%N %N}",
             "${%V:=%N}", "${%V=%N}", "$1", "\"$2\"", "${1:-%N}", "$#", "\"$@\"", "$@", "\"$*\"", "$*", "${L[1]}", "$L",
             "\"${L[@]}\"", "${L[@]}", "\"${L[*]}\"", "${#L[@]}", "${L[%E]}", "%W%W", "$((%Y))", "$[%E]", "$?",
             "${L[@]+\"${L[@]}\"}", "\"${L[@]:-%N}\"", "\"%N\\$\\x\"", "'$A'", "%N\\\n%N", "`# why`", "\"${U[@]}\"",
             "\"${%V:+\"%N %N\"}\"", "{1..3}", "%N,%N", "$(expr $A \\* %N)", "\"$%V$%V\"", "${@:-%N}"}},
      {'x', {"$(echo %N)", "\"$(echo %N %N)\"", "$(echo %N %N)", "`echo %N`", "$(A=9; echo)", "${%V%%1}", "${%V#?}", "${#%V}",
             "${%V/2/4}", "${%V:0:1}", "${L[@]:1}", "\"${L[@]:1}\"", "${L[-1]}", "\"${!L[@]}\"", "${%V^^}", "{%N,%N}",
             "%N{1..2}", "{3..1}", "{01..02}", "{1..4..2}", "{1,{2,3}}", "*.sh", "p?rt.sh", "~", "$'%N\\x20%N'", "$((%y))",
             "${A%%${%V:=%N}}", "\"${@:2}\"", "$RANDOM", "$LINENO", "${A:?}", "${U:?}", "$\"%N\"", "$(basename x/$%V)", "$((A>(1)))", "{}", "${*:-%N}"}},
      // Conditions.
      {'R', {"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "=", "!="}},
      {'c', {"true", "false", "[ $%V %R %N ]", "[ \"$%V\" %R %N ]", "[[ $%V %R %N ]]", "((%E))", "[ -z \"$%V\" ]",
             "[ -n $%V ]", "[[ -n $%V ]]", "test %W %R %W", "[[ %W == %W ]]", "[ %W ]", "[ $# -gt %N ]"}},
      {'C', {"%c", "%c", "%c", "%c", "! %c", "%C && %c", "%c || %C", "%F %W", "[[ $%V == [12]* ]]", "[[ $%V != \"*\" ]]",
             "[ ! %W %R %W ]", "[ $%V %R %N -a $%V %R %N ]", "[ -n $%V -o %W = %W ]", "[[ $%V %R %N || ! -z $%V && %W ]]",
             "{ %s; }", "%u"}},
      {'u', {"[ -f part.sh ]", "[ -d absent ]", "[[ $%V =~ ^[12]$ ]]", "[[ $%V < 3 ]]", "[[ ( $A = 2 || $B = 1 ) && $C = 1 ]]",
             "[[ -v %V ]]", "(%s)", "echo 1 | read D", "%V=$(false)", "type f0 >/dev/null", "[ \\( %W \\) ]", "shift", "%s"}},
      // Simple statements.
      {'s', {"%V=%W", "%V=%W", "%V=%W", "%V=%N", "%V=%N %V=%W", "%V+=%N", "export %V=%W", "((%Y))", "let \"%Y\"", "L=(%W %W)",
             "L+=(%W)", "probe %W %W", "probe %w %W%w", "%F %W %W", "%F", "unset %V", "set -- %W %W", "shift", ": %W",
             "FLAGS+=(--bf16)", "%t", "%t"}},
      {'t', {"declare %V=%W", "export %V", "export %V=%W %V=$%V", "read %V <<< %N", "read -r %V %V <<< \"%W %N\"", "eval %V=%N",
             "eval \"%V=\\$%V\"", "eval probe %W", "source %P", "%V=%W %F", "%V=%N probe $%V", "%V=%N eval 'B=$A'", "shift 2",
             "L=()", "L=%W", "declare -a L=(%W # one\n%W)", "set --", "%V=%N >/dev/null", "time %V=%N", "echo %W >&2", "%X", "%X",
             "%X", "%X", "%X"}},
      {'X', {"printf -v %V %%s %N", "printf -v%V 7", "mapfile -t L <<< %N", "readarray L < part.sh", "read -a L <<< '7 7'",
             "read %V < part.sh", "read %V <<< %W", "read <<< 6; %V=$REPLY", "IFS=, read %V %V <<< 6,7", "IFS=,", "IFS=", "IFS=1",
             "IFS=$'\\n\\t'", "unset IFS", "L[%N]=%N", "unset 'L[0]'", "L=([2]=7)", "declare -i %V", "declare -i %V=1+1",
             "declare -n R=%V; R=7", "declare -A T=([a]=1); %V=${T[a]}", "declare -g %V=%N", "readonly %V", "declare -r %V=%N",
             "export -n %V", "declare +x %V", "typeset -u %V=a", "((%y))", "let %V++ %V+=2", "eval \"$(echo %V=7)\"",
             "source <(echo %V=7)", "echo %V=7 > made.sh; . ./made.sh", ". %P %N", "export $(echo %V=7)", "export \"%V=%N\"",
             "N=%V; declare $N=7", "N=%V; D=${!N}", "$(echo export) %V=7", "N=export; $N %V=7", "trap '%V=7' DEBUG",
             "trap '%V=7' ERR", "trap '%V=7' EXIT", "trap '%V=7' RETURN", "trap '%V=7' USR1; kill -USR1 $$",
             "shopt -s expand_aliases; alias g='%V=7'\ng", "alias probe='probe 7'", "shopt -s lastpipe; echo 7 | read %V",
             "set -e", "set +e", "set -u", "set -a", "set -euo pipefail", "set -f", "set -k", "getopts a: %V -a 7", "getopts a: %V",
             "command eval %V=7", "builtin let %V=7", "unset -f f0", "unset -v %V %V", "exit", "exit 0", "exit 1", "cd .",
             "cd absent", "break", "return", "exec 3>&1", ": > \"log${%V:=7}\"", ": <<< $((%V=7))", "true() { false; }",
             "%V=%N export %V", "%V=%N :", "set %N %N", "export L", "export -f f0", "probe %x %x", "probe %x %x", "%V=%x",
             "L=(%x %W)", "set -- %x %W", "eval \"$U %V=7\"", ": <<END\n%V=7 ${%V:=7}\nEND\n:", "unset $(echo %V)",
             "case $((%V++)) in 1|3) %V=7;; 2) %V=6;; esac"}},
      // Compound statements.
      {'S', {"%s", "%s", "%s", "%s", "%s", "%K", "%K", "%K", "%K"}},
      {'K', {"if %C; then %S; fi", "if %C; then %S; else %S; fi", "if %C\nthen\n%S\nelif %C; then %S; else %S\nfi", "%C && %s",
             "%C || %s", "%C && %s || %s", "{ %S; %S; }", "(%s; %S )", "%s | { %S; }", "{ %S; } & wait", "for %V in %W %W; do %B; done",
             "for i in {1..3}; do %B; %B; done", "for %V; do %B; done", "for ((k%#=0; k%#<2; k%#++)); do %B; done",
             "w%#=0; while [ $w%# -lt 3 ]; do w%#=$((w%#+1)); %B; %B; done", "w%#=0; until ((w%#++ >= 2)); do %B; done",
             "while read %V; do %B; done <<< %N", "case %W in %N) %S;; [2-4]|\"$A\") %S;; *) %S;; esac",
             "case $%V in\n('') %s\n;;\n?) ;;\nesac", "bash -c 'probe $%V \"$1\" ${L[0]}; A=7' name %W", "%V=%N bash -c \"probe \\$%V $A\"",
             "bash <<END\n%V=7; probe $A \\$B \"$C\"\nEND\n:", "bash <<-'END'\n\tprobe $%V\n\tEND\n:", "eval '%V=%N; if true; then %V=1; fi'"}},
      // In a loop, and in a function.
      {'B', {"%S", "%S", "%S", "%C && break", "%C || continue", "if %C; then %s; break; fi", "%V=$((%V+1))", "%b"}},
      {'b', {"break", "continue", "break 2", "(break)", "eval break", "%s"}},
      {'I', {"%S", "%S", "%s", "local %V=%W", "local %V=%W", "local %V", "local %V=%W %V=$%V", "local L=(%W)", "%C && return",
             "%c || return %N", "%V=$1"}},
      // The launch.
      {'g', {R"(python pretrain_gpt.py --num-layers "v$A" "${FLAGS[@]}" --hidden-size "v$B" --seq-length "v${C:-0}")"}},
      {'G', {"%g", "%g", "%g", "%g", "%g", "%g 2>&1 | :", "main() { %I; %g; }; main %W", "if %C; then %g; else %s; %g; fi", "(%s; %g)",
             "export A B C; bash -c '%g'", "%C && %g"}},
    };
    return forms;
  }
  // clang-format on

  std::mt19937 random_;
  unsigned functions_ = 0;
  int forms_ = 0;
  bool may_source_ = false;
};

}  // namespace plumbline
