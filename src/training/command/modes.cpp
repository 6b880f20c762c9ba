#include "training/command/modes.hpp"

#include <algorithm>

#include "core/spelling.hpp"
#include "training/command/training_command.hpp"
#include "transformer/transformerbench.hpp"

namespace plumbline::inline training {
namespace {

const Option* find_option(const Command& command, const std::string& name) {
  const auto is_name = [&](const std::string& spelling) { return with_hyphens(spelling) == name; };
  const auto found = std::ranges::find_if(command.options, [&](const Option& option) {
    return is_name(option.name) || std::ranges::any_of(option.aliases, is_name);
  });
  return found == command.options.end() ? nullptr : &*found;
}

/// The options among the words that `own` has and `other` lacks, each once.
std::vector<Option> given_only_for(const Command& own, const Command& other,
                                   const std::vector<std::string>& words) {
  Command given;
  for (const std::string& word : words) {
    const std::string typed = word.starts_with("--") ? word.substr(2, word.find('=') - 2) : "";
    const std::string name = with_hyphens(typed);
    const Option* option = find_option(own, name);
    if (option != nullptr && find_option(other, name) == nullptr && find_option(given, name) == nullptr) {
      given.options.push_back({typed, option->kind, option->value_name, option->help});
    }
  }
  return given.options;
}

}  // namespace

Benchmark transformerbench_for(const std::vector<std::string>& words) {
  Benchmark blocks = transformerbench();
  Benchmark training = training_command();
  const std::vector<Option> of_blocks = given_only_for(blocks.command, training.command, words);
  const std::vector<Option> of_training = given_only_for(training.command, blocks.command, words);
  if (of_training.empty()) {
    return blocks;
  }
  if (!of_blocks.empty()) {
    // The error is thrown inside the harness, so that the ranks print it only once.
    training.command.options.insert(training.command.options.end(), of_blocks.begin(), of_blocks.end());
    training.plan = [timing = of_blocks.front().name, steps = of_training.front().name](
                        const Arguments&, const Machine&) -> BenchmarkPlan {
      throw InputError(
          "--{} is for timing blocks, and --{} for training; leave one out. `transformerbench --help` and "
          "`transformerbench --train --help` list the options of each",
          timing, steps);
    };
  }
  return training;
}

}  // namespace plumbline::inline training
