#include "transformer/transformerbench.hpp"

#include "core/manual.hpp"
#include "training/training_command.hpp"

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && words.front() == plumbline::asks_for_commands) {
    return plumbline::list_commands("transformerbench", {"--train"});
  }
  const plumbline::Benchmark layers = plumbline::transformerbench();
  return plumbline::run_benchmark(
      plumbline::asks_for_training(words, layers.command) ? plumbline::training_command() : layers, words);
}
