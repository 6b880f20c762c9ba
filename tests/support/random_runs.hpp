#pragma once

#include <array>
#include <initializer_list>
#include <random>
#include <utility>

#include "support/megatron_job.hpp"
#include "support/models.hpp"
#include "workload/layout/layout.hpp"

namespace plumbline {

struct RandomRun {
  Job job;
  UniformLayout layout;
};

/// Small models of every style, in layouts with every feature.
class RandomRuns {
 public:
  explicit RandomRuns(unsigned seed) : random_(seed) {}

  int64_t one_of(std::initializer_list<int64_t> values) { return values.begin()[random_() % values.size()]; }
  bool one_in(unsigned count) { return random_() % count == 0; }

  /// Most break a rule.
  RandomRun any() {
    Job job =
        under_megatron({model(), one_of({16, 32, 36}), one_of({24, 48, 64}), DataType::bf16, !one_in(4)});
    job.mtp_layers = one_in(5) ? one_of({1, 2}) : 0;
    UniformLayout layout{.devices = one_of({8, 12, 16}),
                         .tp = one_of({1, 1, 2, 3, 4}),
                         .pp = one_of({1, 2, 3, 4}),
                         .micro_batch = one_of({1, 2}),
                         .recompute = recompute(),
                         .sequence_parallel = !one_in(4),
                         .sharding = static_cast<Sharding>(one_of({0, 1})),
                         .cp = one_of({1, 1, 2}),
                         .ep = one_of({1, 1, 2, 4}),
                         .etp = one_in(3) ? std::optional(one_of({1, 2, 3})) : std::nullopt,
                         .vpp = one_of({1, 1, 2, 3}),
                         .interleave_group = one_of({0, 0, 4, 5})};
    LayerSplit& split = layout.split;
    split.first_stage_layers = one_in(6) ? std::optional(one_of({2, 3, 6})) : std::nullopt;
    split.last_stage_layers = one_in(6) ? std::optional(one_of({2, 4, 6})) : std::nullopt;
    split.counts_embedding = one_in(6);
    split.counts_loss = one_in(6);
    if (one_in(4)) {
      split.pattern = balanced_pattern(job.model.layers, layout.pp * layout.vpp, job.mtp_layers);
    }
    return {std::move(job), std::move(layout)};
  }

  RandomRun valid() {
    RandomRun run = any();
    while (find_violation(run.job, run.layout)) {
      run = any();
    }
    return run;
  }

 private:
  Architecture model() {
    constexpr std::array styles{tiny_gpt2, tiny_llama, tiny_gemma, tiny_qwen_moe, tiny_deepseek};
    Architecture model = styles.at(random_() % styles.size())();
    model.layers = one_of({10, 12});
    model.max_positions = 36;
    if (model.experts.count > 0) {
      model.experts.layers = {1, 2, 3, 4, 6, 7, 9};
    }
    return model;
  }

  Recompute recompute() {
    switch (random_() % 4) {
      case 0: return Recompute::uniform(one_of({1, 2, 5}));
      case 1: return Recompute::block(one_of({1, 3, 20}));
      case 2:
        return Recompute::selective(
            {one_in(2), one_in(2), one_in(3), one_in(2), one_in(2), one_in(2), one_in(3)});
      default: return Recompute::none;
    }
  }

  std::mt19937 random_;
};

}  // namespace plumbline
