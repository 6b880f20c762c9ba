#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace plumbline::inline frameworks {

/// The program that a script gives its flags to.
struct Launcher {
  enum Kind : uint8_t { megatron, megatron_deepspeed, swift, swift_trainer, slime, unknown };

  Kind kind = megatron;
  std::string name;
};

/// The flags of one Megatron-LM run, by name without the leading dashes. It remembers which were read, so
/// that the rest can be named. The typed readers throw InputError for a bad or unresolved value.
class MegatronSettings {
 public:
  /// A log lists every setting, and a script only those that were chosen.
  enum class Origin { script, log };

  MegatronSettings(std::string source, Origin origin) : source_(std::move(source)), origin_(origin) {}

  const std::string& source() const { return source_; }
  Origin origin() const { return origin_; }

  /// Replaces an earlier value, as Megatron's parser does.
  void set(const std::string& flag, std::vector<std::string> values);
  void erase(const std::string& flag);
  /// Adds the flags among a command's words. Throws InputError for an unknown word that may hold some.
  void add_words(const std::vector<std::string>& words);

  /// Makes it an error to ask whether the flag is there. `reason` follows the flag's name in the message.
  void doubt(const std::string& flag, const std::string& reason);
  /// Calls `doubt` for each flag that only one of the two has, and doubts each value on which they differ.
  void doubt_differences(const MegatronSettings& other, const std::string& reason);

  bool has(const std::string& flag);
  /// Returns the first value, which may contain gaps, or an empty string if there is none.
  std::string unresolved_text(const std::string& flag);
  /// Returns the flag's text, or an empty string, without marking the flag as read.
  std::string peek(const std::string& flag) const;
  std::optional<std::string> text(const std::string& flag);
  std::vector<std::string> texts(const std::string& flag);
  /// A layout or a list of layers, without spaces, or quotes and backslashes meant for another shell.
  std::string expression(const std::string& flag);
  std::optional<int64_t> integer(const std::string& flag);
  int64_t required_integer(const std::string& flag);
  std::optional<double> number(const std::string& flag);

  /// The flags that nothing has asked for, each with its first value.
  std::map<std::string, std::string> unread() const;
  std::vector<std::string> flags_asked_for() const { return {read_.begin(), read_.end()}; }

  /// Adds a warning for the user.
  void note(const std::string& text) { notes_.push_back(source_ + ": " + text); }
  std::vector<std::string>& notes() { return notes_; }

  Launcher launcher;
  /// The planner's options for what a launcher has beyond Megatron-LM, such as LoRA.
  std::map<std::string, std::vector<std::string>> own_options;

 private:
  [[noreturn]] void ask_for(const std::string& flag, const std::string& reason,
                            const std::string& variable) const;

  std::string source_;
  Origin origin_;
  std::map<std::string, std::vector<std::string>> flags_;
  std::set<std::string> read_;
  std::vector<std::string> notes_;
  /// Maps each doubted flag to the reason. If the flag is also in `flags_`, only its value is in doubt.
  std::map<std::string, std::string> doubts_;
};

/// "num_layers" and "--num-layers" are "num-layers".
std::string megatron_flag_name(std::string spelling);
/// The flag that a command's word starts with, or nothing.
std::string megatron_flag_in(const std::string& word);

/// Drops unset variables from the words, except those that leave a flag without a value.
std::vector<std::string> with_unset_values(const std::vector<std::string>& words);
/// The first word that is not known and may hold flags, or nothing.
std::string hidden_flags(const std::vector<std::string>& words);

}  // namespace plumbline::inline frameworks
