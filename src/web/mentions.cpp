#include "web/mentions.hpp"

#include <algorithm>
#include <cctype>
#include <map>

namespace plumbline {
namespace {

struct Term {
  std::string words;
  std::string option;
};

/// How the layouts' validator and the readers of files refer to options.
std::vector<Term> terms_in_words() {
  std::vector<Term> terms{{"TP", "tp"},
                          {"PP", "pp"},
                          {"CP", "cp"},
                          {"EP", "ep"},
                          {"ETP", "etp"},
                          {"VPP", "vpp"},
                          {"ZeRO", "zero-stage"},
                          {"MTP", "mtp-num-layers"},
                          {"context parallelism", "cp"},
                          {"expert parallelism", "ep"},
                          {"interleaving", "vpp"},
                          {"sequence parallelism", "no-sequence-parallel"},
                          {"distributed optimizer", "no-distributed-optimizer"},
                          {"pipeline layout", "pipeline-model-parallel-layout"},
                          {"layout of several stages", "pipeline-model-parallel-layout"},
                          {"--account-for flags", "account-for-embedding-in-pipeline-split"},
                          {"--account-for flags", "account-for-loss-in-pipeline-split"},
                          {"sequence of", "seq-length"},
                          {"global batch", "global-batch-size"},
                          {"micro-batch", "micro-batch-size"},
                          {"devices", "gpus"},
                          {"arithmetic", "dtype"},
                          {"no model", "model"},
                          {"model.json", "config"},
                          {"cluster.json", "cluster"},
                          {"the GPU", "gpu"},
                          {"flash attention", "flash-attn"}};
  for (const char* words : {"last-stage", "last stages", "end stage", "end stages"}) {
    terms.push_back({words, "decoder-first-pipeline-num-layers"});
    terms.push_back({words, "decoder-last-pipeline-num-layers"});
  }
  return terms;
}

size_t find_whole(std::string_view text, std::string_view words) {
  const auto joins = [&](size_t place) {
    return place < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[place])) != 0 || text[place] == '-');
  };
  size_t place = text.find(words);
  while (place != std::string_view::npos &&
         ((place > 0 && joins(place - 1)) || joins(place + words.size()))) {
    place = text.find(words, place + 1);
  }
  return place;
}

}  // namespace

std::vector<std::string> options_mentioned(std::string_view message, const Command& command) {
  std::vector<Term> terms = terms_in_words();
  std::erase_if(terms, [&](const Term& term) {
    const std::string name = term.option == "config" ? "model" : term.option;
    return std::ranges::find(command.options, name, &Option::name) == command.options.end();
  });
  for (const Option& option : command.options) {
    terms.push_back({dashed(option.name), option.name});
  }
  std::multimap<size_t, std::string> by_place;
  for (const Term& term : terms) {
    if (const size_t place = find_whole(message, term.words); place != std::string_view::npos) {
      by_place.emplace(place, term.option);
    }
  }
  std::vector<std::string> options;
  for (const auto& [place, option] : by_place) {
    if (std::ranges::find(options, option) == options.end()) {
      options.push_back(option);
    }
  }
  return options;
}

}  // namespace plumbline
