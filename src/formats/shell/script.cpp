#include "formats/shell/script.hpp"

#include <algorithm>
#include <deque>
#include <set>
#include <span>
#include <utility>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "formats/shell/conditions.hpp"
#include "formats/shell/gaps.hpp"
#include "formats/shell/syntax.hpp"

namespace plumbline {
namespace {

namespace fs = std::filesystem;
using StatementKind = ShellStatement::Kind;

constexpr int64_t largest_script_bytes = 2 * mebibyte;

struct Outcome {
  /// Nothing where only running the script would tell.
  std::optional<bool> succeeds;
  /// Otherwise it is an ordinary command, which a script expects to succeed.
  bool is_test = true;
  /// The unset variables that were read as empty to decide it.
  std::vector<std::string> unset;
};

/// Whether running it or not could change what is launched.
bool may_matter(const ShellStatement& statement) {
  const auto is_flag = [](const std::string& word) { return word.starts_with("--"); };
  return !statement.assignments.empty() ||
         std::any_of(statement.parts.begin(), statement.parts.end(), may_matter) ||
         (statement.kind == StatementKind::command &&
          std::any_of(statement.words.begin(), statement.words.end(), is_flag));
}

bool is_shell(const std::string& word) {
  const std::string name = fs::path(word).filename();
  return name == "bash" || name == "sh";
}

class Tracer {
 public:
  Tracer(const fs::path& file, const ShellPremises& premises)
      : file_(file), undecided_holds_(premises.undecided_holds), variables_(file, premises.pinned) {
    for (const auto& [name, value] : premises.environment) {
      variables_.assign(name, {value});
    }
  }

  ShellTrace trace(std::string_view text) {
    run_text(without_gap_marks(text), 1);
    for (const std::string& name : variables_.assigned()) {
      trace_.variables.emplace_back(name, variables_.values(name));
    }
    trace_.variables_read = variables_.read();
    if (const auto& defaults = variables_.numeric_defaults(); !defaults.empty()) {
      trace_.doubts.push_back(fmt::format("{}: took the script's defaults {}", file_.string(),
                                          join({defaults.begin(), defaults.end()}, ", ")));
    }
    return std::move(trace_);
  }

 private:
  void doubt(int64_t line, const std::string& what) {
    const std::string note = fmt::format("{}, line {}: {}", file_.string(), line, what);
    if (doubted_.insert(note).second) {
      trace_.doubts.push_back(note);
    }
  }

  void run_text(std::string_view text, int64_t line) {
    check_script_size(parsed_bytes_ += text.size(), file_);
    run(scripts_.emplace_back(parse_shell(text, file_, line)));
  }

  bool decide(const Outcome& outcome, int64_t line, bool matters) {
    const bool holds = outcome.succeeds.value_or(undecided_holds_);
    if (matters && !outcome.succeeds) {
      doubt(line,
            fmt::format("only running the script would decide this condition; it is read as {}", holds));
    } else if (matters && !outcome.unset.empty()) {
      doubt(line, fmt::format("the condition is read with {} unset", join(outcome.unset, " and ")));
    }
    return holds;
  }

  Outcome run(const ShellStatement& statement) {
    constexpr int64_t most_steps = 200'000;
    constexpr int deepest = 200;
    if (++steps_ > most_steps || ++depth_ > deepest) {
      throw InputError(
          "{}, line {}: the script loops or calls itself too often to follow; give a file with "
          "just the arguments",
          file_.string(), statement.line);
    }
    Outcome outcome = run_by_kind(statement);
    --depth_;
    return outcome;
  }

  Outcome run_by_kind(const ShellStatement& statement) {
    Outcome outcome{true};
    switch (statement.kind) {
      case StatementKind::command: return run_command(statement);
      case StatementKind::both:
      case StatementKind::either: return run_chain(statement);
      case StatementKind::sequence:
        for (const ShellStatement& part : statement.parts) {
          outcome = run(part);
        }
        break;
      case StatementKind::negation:
        outcome = run(statement.parts[0]);
        outcome.succeeds = outcome.succeeds ? std::optional(!*outcome.succeeds) : std::nullopt;
        break;
      case StatementKind::branches: run_branches(statement); break;
      case StatementKind::selection: run_selection(statement); break;
      case StatementKind::for_each: run_for_each(statement); break;
      case StatementKind::loop: run_loop(statement); break;
      case StatementKind::function: functions_[statement.words[0]] = statement.parts.data(); break;
    }
    return outcome;
  }

  Outcome run_chain(const ShellStatement& chain) {
    Outcome first = run(chain.parts[0]);
    const bool holds = !first.is_test || decide(first, chain.line, may_matter(chain.parts[1]));
    if (holds != (chain.kind == StatementKind::both)) {
      return first;
    }
    Outcome second = run(chain.parts[1]);
    if (second.is_test && first.is_test && !first.succeeds && second.succeeds == holds) {
      second.succeeds.reset();
    }
    second.unset.insert(second.unset.end(), first.unset.begin(), first.unset.end());
    return second;
  }

  void run_branches(const ShellStatement& branches) {
    for (size_t index = 0; index < branches.parts.size(); index += 2) {
      const ShellStatement& part = branches.parts[index];
      if (index + 1 == branches.parts.size()) {
        run(part);
      } else if (decide(run(part), part.line, may_matter(branches))) {
        run(branches.parts[index + 1]);
        return;
      }
    }
  }

  void run_selection(const ShellStatement& selection) {
    const std::string subject = variables_.expand_whole(selection.words[0]);
    if (has_gap(subject) && may_matter(selection)) {
      doubt(selection.line, fmt::format("the case is read with {} unset", join(gap_names(subject), " and ")));
    }
    for (const ShellStatement& part : selection.parts) {
      for (const std::string& pattern : part.words) {
        if (fits_shell_pattern(without_unset_gaps(subject), variables_.expand_whole(pattern))) {
          run(part);
          return;
        }
      }
    }
  }

  void run_for_each(const ShellStatement& loop) {
    if (loop.words[0].starts_with("((")) {
      doubt(loop.line, "this loop is read as one round");
      variables_.calculate(split(loop.words[0].substr(2), ';').at(0));
      run(loop.parts[0]);
    }
    for (const std::string& value : expanded({loop.words.begin() + 1, loop.words.end()})) {
      variables_.assign(loop.words[0], {value});
      run(loop.parts[0]);
    }
  }

  /// Launch scripts loop to read their options or to try again, so one round shows all there is.
  void run_loop(const ShellStatement& loop) {
    if (decide(run(loop.parts[0]), loop.line, may_matter(loop))) {
      run(loop.parts[1]);
      if (may_matter(loop)) {
        doubt(loop.line, "this loop is read as one round");
      }
    }
  }

  ShellWords expanded(std::span<const std::string> words) {
    ShellWords fields;
    for (const std::string& word : words) {
      const ShellWords more = variables_.expand(word);
      fields.insert(fields.end(), more.begin(), more.end());
    }
    return fields;
  }

  void assign(const ShellAssignment& assignment) {
    ShellWords values = assignment.appends ? variables_.values(assignment.name) : ShellWords();
    if (assignment.is_array) {
      const ShellWords more = expanded(assignment.words);
      values.insert(values.end(), more.begin(), more.end());
    } else {
      values.resize(std::max<size_t>(values.size(), 1));
      values[0] += variables_.expand_whole(assignment.words[0]);
    }
    variables_.assign(assignment.name, std::move(values));
  }

  Outcome run_test(std::span<const std::string> written) {
    Outcome outcome;
    ShellWords words;
    for (const std::string& word : written) {
      const std::string text = variables_.expand_whole(word);
      words.push_back(without_unset_gaps(text));
      if (words.back() != text) {
        outcome.unset.push_back(gap_names(text).at(0));
      }
    }
    outcome.succeeds = shell_condition(words);
    return outcome;
  }

  Outcome run_command(const ShellStatement& command) {
    for (const ShellAssignment& assignment : command.assignments) {
      assign(assignment);
    }
    const std::span<const std::string> written = command.words;
    const std::string name = written.empty() ? ":" : written[0];
    if (name == "test" || ((name == "[" || name == "[[") && written.size() > 1)) {
      return run_test(written.subspan(1, written.size() - (name == "test" ? 1 : 2)));
    }
    if (name.starts_with("((") && name.ends_with("))")) {
      const auto value = to_integer(variables_.calculate(name.substr(2, name.size() - 4)));
      return {value ? std::optional(*value != 0) : std::nullopt};
    }
    const ShellWords words = expanded(written);
    if (name == ":" || name == "true" || name == "false" || words.empty()) {
      return {name != "false"};
    }
    if (!run_builtin(words, command.line)) {
      run_external(words, command);
    }
    return {.is_test = false};
  }

  bool run_builtin(const ShellWords& words, int64_t line) {
    const ShellWords operands(words.begin() + 1, words.end());
    if (const auto function = functions_.find(words[0]); function != functions_.end()) {
      ShellWords outer = variables_.exchange_parameters(operands);
      run(*function->second);
      variables_.exchange_parameters(std::move(outer));
    } else if (words[0] == "eval") {
      run_text(join(operands, " "), line);
    } else if ((words[0] == "source" || words[0] == ".") && !operands.empty()) {
      run_sourced(operands[0], line);
    } else if (words[0] == "unset") {
      std::for_each(operands.begin(), operands.end(), [&](const auto& name) { variables_.unset(name); });
    } else if (words[0] == "let") {
      std::for_each(operands.begin(), operands.end(), [&](const auto& sum) { variables_.calculate(sum); });
    } else {
      return words[0] == "echo" || words[0] == "printf";
    }
    return true;
  }

  /// A path that starts with a gap, as "$(dirname "$0")/model.sh" does, is looked for beside the script.
  void run_sourced(const std::string& path, int64_t line) {
    const fs::path known = has_gap(path) ? fs::path(after_gaps(path)).relative_path() : fs::path(path);
    for (const fs::path& sourced : {file_.parent_path() / known, known}) {
      if (std::error_code ignored; fs::is_regular_file(sourced, ignored)) {
        const fs::path outer = std::exchange(file_, sourced);
        run_text(without_gap_marks(read_text_file(sourced, largest_script_bytes)), 1);
        file_ = outer;
        return;
      }
    }
    doubt(line, fmt::format("the sourced file {} was not found, so what it sets is missing",
                            known.empty() ? join(gap_names(path), "") : known.string()));
  }

  void run_external(const ShellWords& words, const ShellStatement& command) {
    const auto shell = std::find_if(words.begin(), words.end(), is_shell);
    const auto inner = std::find_if(shell, words.end(), [](const std::string& word) {
      return word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    });
    const size_t outer_words = launcher_.size();
    launcher_.insert(launcher_.end(), words.begin(), shell);
    if (inner != words.end() && inner + 1 != words.end()) {
      run_text(inner[1], command.line);
    } else {
      ShellWords& whole = trace_.commands.emplace_back(ShellCommand{launcher_, command.line}).words;
      whole.insert(whole.end(), shell, words.end());
      std::ranges::for_each(launcher_, [&](const std::string& word) { variables_.spend(word.size()); });
    }
    for (const ShellToken& document : command.documents) {
      if (shell != words.end() || words[0] == "sbatch" || document.text.starts_with("#!")) {
        const bool is_plain = document.kind == ShellToken::Kind::plain_document;
        const std::string script = is_plain ? document.text : variables_.expand_document(document.text);
        trace_.inner_scripts += script;
        run_text(script, document.line);
      }
    }
    launcher_.resize(outer_words);
  }

  fs::path file_;
  bool undecided_holds_;
  ShellVariables variables_;
  /// Functions point into these.
  std::deque<ShellStatement> scripts_;
  std::map<std::string, const ShellStatement*> functions_;
  /// The words of the commands that the current one runs inside.
  ShellWords launcher_;
  std::set<std::string> doubted_;
  size_t parsed_bytes_ = 0;
  int64_t steps_ = 0;
  int depth_ = 0;
  ShellTrace trace_;
};

}  // namespace

void check_script_size(size_t bytes, const fs::path& file) {
  if (std::cmp_greater(bytes, largest_script_bytes)) {
    throw InputError(
        "{} is more than {} of script, with what it sources and evaluates; give a file with just the "
        "arguments, "
        "or a log that has their table",
        file.string(), format_bytes(largest_script_bytes));
  }
}

ShellTrace trace_shell_script(std::string_view text, const fs::path& file, const ShellPremises& premises) {
  return Tracer(file, premises).trace(text);
}

}  // namespace plumbline
