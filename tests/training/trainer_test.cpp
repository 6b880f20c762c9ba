#include "training/trainer.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "core/counts.hpp"
#include "model/memory/memory.hpp"
#include "support/models.hpp"
#include "support/ranks.hpp"
#include "support/steps.hpp"
#include "support/tiny_hybrids.hpp"
#include "workload/trainable.hpp"

// Each rank also trains the whole model alone, and compares its share of a layout with that. The executor's
// own tests tie the single rank to a plain model. The CPU device's memory can be read in place.

namespace plumbline {
namespace {

constexpr int64_t layers = 4;
constexpr int steps = 3;
constexpr TrainingSettings settings{
    .seed = 7, .learning_rate = 3e-3F, .has_fresh_batches = true, .bucket_elements = 900};

Architecture deepened(Architecture model) {
  model.layers = layers;
  model.experts.layers =
      model.experts.layers.size() > 1 ? std::vector<int64_t>{0, 1, 2, 3} : model.experts.layers;
  return model;
}

Architecture deep_qwen_next() { return with_layers(tiny_qwen_next(), {0, 0, 1, 0}); }

Architecture tiny_qwen3() {
  Architecture model = tiny_llama();
  model.qk_norm = model.tied_embeddings = true;
  return model;
}

Architecture tiny_mixtral() {
  Architecture model = tiny_llama();
  model.experts = {.layers = {0, 1}, .count = 8, .top_k = 2, .width = 16, .normalize = true};
  return model;
}

Job job_of(const Architecture& model) { return {deepened(model), 8, 8, DataType::fp32, true}; }

double sum_over(HostGroup& group, double value) {
  double sum = 0;
  for (const std::string& text : group.all_gather(fmt::format("{}", value))) {
    sum += std::stod(text);
  }
  return sum;
}

struct Training {
  Training(const Job& job, const UniformLayout& layout, HostGroup& ranks,
           const TrainingSettings& how = settings)
      : world(ranks),
        stages(to_stages(job, layout)),
        groups(ranks, *own.device, stages, job.model.tied_embeddings),
        trainer(job, stages, how, groups, *own.device, *own.stream) {}

  /// Returns the loss.
  double compute_gradients() {
    trainer.load_batch();
    trainer.clock().start(true);
    trainer.compute_gradients();
    return sum_over(world, trainer.loss_term());
  }

  const FlatParameters::Pool& pool_of(const FlatParameters::Slot& slot) const {
    return trainer.parameters().pools().at(slot.pool);
  }
  const float* gradients(const FlatParameters::Slot& slot) const {
    return static_cast<const float*>(pool_of(slot).gradients.data());
  }
  /// Where this rank stores an element's reduced gradient, if it does.
  std::optional<int64_t> place_of(const FlatParameters::Slot& slot, int64_t element) const {
    const FlatParameters::Pool& pool = pool_of(slot);
    const int64_t whole = slot.first + element;
    if (pool.shards > 1) {
      const int64_t part = slot.unit.size() / pool.shards;
      const int64_t offset = whole - slot.unit.first;
      return offset / part == groups.rank_in(pool.group)
                 ? std::optional(slot.unit.first / pool.shards + offset % part)
                 : std::nullopt;
    }
    const bool is_own = std::ranges::any_of(trainer.buckets(), [&](const Bucket& bucket) {
      return bucket.pool == slot.pool && bucket.own.first <= whole && whole < bucket.own.end;
    });
    return is_own ? std::optional(whole) : std::nullopt;
  }

  TestRank own;
  HostGroup& world;
  Layout stages;
  LayoutGroups groups;
  Trainer trainer;
};

struct ReferenceStep {
  double loss = 0;
  double norm = 0;
  std::map<std::string, std::vector<float>> gradients;
};

std::vector<ReferenceStep> train_alone(const Job& job) {
  const auto solo = open_solo_group();
  Training alone(job, {.micro_batch = job.global_batch}, *solo);
  std::vector<ReferenceStep> reference(steps);
  for (ReferenceStep& step : reference) {
    step.loss = alone.compute_gradients();
    double squares = 0;
    for (const auto& [name, slot] : alone.trainer.parameters().slots()) {
      if (slot.tensor.is_frozen) {
        continue;
      }
      const float* first = alone.gradients(slot) + slot.first;
      const auto& values = step.gradients[name] = {first, first + slot.tensor.elements()};
      squares = std::inner_product(values.begin(), values.end(), values.begin(), squares);
    }
    step.norm = alone.trainer.update();
    EXPECT_NEAR(step.norm, std::sqrt(squares), 1e-5 * step.norm);
  }
  return reference;
}

int64_t index_in_whole(const Tensor& tensor, int64_t local_index, const LayoutGroups& groups) {
  const bool is_expert = tensor.module == Module::experts;
  const int64_t part = groups.rank_in(is_expert ? Group::expert_tensor : Group::tensor);
  int64_t index = 0;
  int64_t stride = 1;
  for (size_t dimension = tensor.global_shape.size(); dimension-- > 0;) {
    const bool is_split = dimension == tensor.shard.dimension && tensor.shard.parts > 1;
    index += stride * (local_index % tensor.size(dimension) + (is_split ? part * tensor.size(dimension) : 0));
    local_index /= tensor.size(dimension);
    stride *= tensor.global_shape[dimension];
  }
  return index + (is_expert ? groups.rank_in(Group::expert) * stride : 0);
}

/// Returns how many elements this rank owns.
int64_t expect_gradients(const Training& training, const ReferenceStep& reference) {
  int64_t compared = 0;
  for (const auto& [name, slot] : training.trainer.parameters().slots()) {
    if (slot.tensor.is_frozen) {
      continue;
    }
    const std::vector<float>& whole = reference.gradients.at(name);
    const double largest = std::abs(std::ranges::max(whole, {}, [](float value) { return std::abs(value); }));
    int64_t wrong = 0;
    for (int64_t local = 0; local < slot.tensor.elements(); ++local) {
      if (const std::optional<int64_t> place = training.place_of(slot, local)) {
        // More TP ranks pad the vocabulary further.
        const auto index = static_cast<size_t>(index_in_whole(slot.tensor, local, training.groups));
        const double error = training.gradients(slot)[*place] - (index < whole.size() ? whole[index] : 0);
        wrong += std::abs(error) <= 2e-4 * largest + 1e-9 ? 0 : 1;
        ++compared;
      }
    }
    EXPECT_EQ(wrong, 0) << name;
  }
  return compared;
}

UniformLayout random_layout(const Job& job, const Schedule* schedule, int64_t cp, std::mt19937& random) {
  const auto among = [&]<typename Value>(const std::vector<Value>& values) {
    return values[random() % values.size()];
  };
  const auto coin = [&] { return random() % 2 == 0; };
  const std::vector<int64_t> degrees = divisors(test_world().size());
  while (true) {
    UniformLayout layout{
        .devices = test_world().size(),
        .tp = among(degrees),
        .pp = among(degrees),
        .micro_batch = among(divisors(2)),
        .recompute =
            among(std::vector{Recompute::none, Recompute::none, Recompute::full, Recompute::uniform(3),
                              Recompute::block(1), Recompute::selective({.core_attn = true, .moe_act = true}),
                              Recompute::selective({.mlp = true, .moe = true, .layernorm = true})}),
        // NOLINTBEGIN(misc-redundant-expression): each coin is a new toss.
        .sequence_parallel = coin() || coin(),
        .sharding = among(std::vector{Sharding::none, Sharding::optimizer, Sharding::optimizer,
                                      Sharding::weights, Sharding::weights}),
        .cp = cp,
        .ep = among(degrees),
        .etp = job.model.experts.layers.empty() ? std::nullopt : std::optional(among(degrees)),
        .vpp = among(std::vector<int64_t>{1, 1, 2, 3}),
        .interleave_group = among(std::vector<int64_t>{0, 0, 3}),
        .context_exchange = ContextExchange::all_to_all,
        .overlaps = {false, coin(), coin(), coin() || coin()},
        .schedule = schedule};
    // NOLINTEND(misc-redundant-expression)
    layout.split.pattern = {std::vector<int64_t>(layout.pp * layout.vpp)};
    for (int64_t layer = 0; layer < layers; ++layer) {
      ++layout.split.pattern->layers[random() % layout.split.pattern->layers.size()];
    }
    // Any other schedule is drawn for its pipeline, if the ranks allow one.
    const bool lacks_pipeline = !layout.has_default_schedule() && layout.pp == 1 && layout.devices > cp;
    if (!lacks_pipeline && !find_violation(job, layout) && !find_untrainable(job, layout)) {
      return layout;
    }
  }
}

void expect_predicted_memory(const Job& job, const UniformLayout& layout, const Training& training) {
  const auto predicted = static_cast<double>(
      step_memory(job, describe_step(job, training.stages)).at(training.groups.stage()).peak_bytes());
  const double token_bytes = 12.0 * static_cast<double>(job.global_batch * job.sequence) /
                             static_cast<double>(layout.dp() * layout.cp);
  const double beyond =
      static_cast<double>(training.own.device->memory().peak_bytes()) - token_bytes - predicted;
  // Beside the tokens, the estimate leaves out padding, the norm's terms and messages that wait. With EP it
  // is for even routing.
  const auto message_bytes = static_cast<double>(layout.micro_batch * job.sequence * job.model.hidden * 4);
  const double waiting_messages =
      layout.pp == 1 ? 0 : static_cast<double>(layout.vpp > 1 ? 3 * layout.pp : 2);
  const double routed_bytes = layout.ep > 1 ? predicted : 0;
  EXPECT_GE(beyond, -routed_bytes);
  EXPECT_LE(beyond, 256 + waiting_messages * message_bytes + routed_bytes);
}

struct Model {
  const char* name;
  Architecture (*architecture)();
  int layouts = 16;
  /// With this, LoRA adapts these.
  Projections adapted;
};

Job job_of(const Model& model) {
  Job job = job_of(model.architecture());
  if (model.adapted != Projections()) {
    job.fine_tuning.lora_rank = 4;
    job.fine_tuning.lora_targets = model.adapted;
  }
  return job;
}

class TrainerTest : public testing::TestWithParam<Model> {};

TEST_P(TrainerTest, EveryLayoutGivesTheSingleRanksLossesAndGradientsInThePredictedMemory) {
  const Job job = job_of(GetParam());
  const std::vector<ReferenceStep> reference = train_alone(job);
  std::mt19937 random(job.model.heads + job.model.experts.count + (job.model.qk_norm ? 1 : 0));
  const int trials = test_world().size() == 1 ? 6 : GetParam().layouts;
  for (int trial = 0; trial < trials; ++trial) {
    const bool has_cp = trial % 3 == 0 && job.model.other_mixers.empty();
    const int64_t cp = has_cp ? std::min<int64_t>(test_world().size(), trial % 12 == 6 ? 4 : 2) : 1;
    const UniformLayout layout = random_layout(
        job, trial % 2 == 1 ? schedules()[trial / 2 % (schedules().size() - 1) + 1] : schedules().front(), cp,
        random);
    SCOPED_TRACE(
        fmt::format("trial {}: {}, {}", trial, layout_text(layout), to_string(*layout.split.pattern)));
    Training training(job, layout, test_world());
    for (const ReferenceStep& expected : reference) {
      EXPECT_NEAR(training.compute_gradients(), expected.loss, 2e-6 * expected.loss);
      const auto compared = static_cast<double>(expect_gradients(training, expected));
      EXPECT_GE(sum_over(test_world(), compared), static_cast<double>(trainable_parameter_count(job)));
      EXPECT_NEAR(training.trainer.update(), expected.norm, 2e-5 * expected.norm);
    }
    expect_predicted_memory(job, layout, training);
  }
}

TEST_P(TrainerTest, TheLossFallsOnARepeatedBatchOnly) {
  const Job job = job_of(GetParam());
  const auto last_loss = [&](bool has_fresh_batches) {
    Training training(job, {.devices = test_world().size()}, test_world(),
                      {.learning_rate = 1e-2F, .has_fresh_batches = has_fresh_batches});
    double loss = 0;
    for (int step = 0; step < 20; ++step) {
      loss = training.compute_gradients();
      training.trainer.update();
    }
    return loss;
  };
  const double guessing_loss = std::log(static_cast<double>(job.model.vocabulary));
  // Under LoRA the head stays at its small initial values, which bounds how sure a prediction can be.
  EXPECT_LT(last_loss(false), (job.fine_tuning.has_lora() ? 0.97 : 0.85) * guessing_loss);
  EXPECT_GT(last_loss(true), 0.95 * guessing_loss);
}

INSTANTIATE_TEST_SUITE_P(
    , TrainerTest,
    testing::Values(Model{"Gpt2", tiny_gpt2}, Model{"Llama", tiny_llama}, Model{"Qwen3", tiny_qwen3},
                    Model{"Mixtral", tiny_mixtral}, Model{"QwenMoe", tiny_qwen_moe},
                    Model{"DeepSeek", tiny_deepseek}, Model{"NemotronH", tiny_nemotron_h, 6},
                    Model{"QwenNext", deep_qwen_next, 6}, Model{"Llama4", tiny_llama4, 4},
                    Model{"LlamaWithLora",
                          tiny_qwen3,
                          10,
                          {Projection::query, Projection::value, Projection::output, Projection::gate,
                           Projection::up, Projection::down}},
                    Model{"DeepSeekWithLora",
                          tiny_deepseek,
                          8,
                          {Projection::query_down, Projection::kv_up, Projection::gate_up, Projection::router,
                           Projection::expert_gate_up, Projection::expert_down}}),
    [](const auto& named) { return named.param.name; });

TEST(Trainable, RefusesByNameWhatTheBlocksCannotRun) {
  const auto refusal = [](const Architecture& model, const UniformLayout& layout, int64_t sequence = 8) {
    const Job job{model, sequence, 8, DataType::fp32, true};
    return find_untrainable(job, as_trained(job, layout)).value_or("none");
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal(tiny_nemotron_h(), {.devices = 2, .cp = 2}), HasSubstr("in a recurrent layer"));
  EXPECT_THAT(refusal(tiny_qwen_next(), {.devices = 2, .cp = 2}), HasSubstr("in a recurrent layer"));
  EXPECT_THAT(refusal(tiny_olmo(), {.devices = 2, .tp = 2}), HasSubstr("QK norm across heads"));
  EXPECT_THAT(refusal(tiny_llama4(), {.devices = 1}, 6), HasSubstr("no multiple of the attention's chunk"));
  EXPECT_EQ(refusal(tiny_olmo(), {.devices = 2, .pp = 2}), "none");
}

TEST(Trainable, AHybridThatIsCutKeepsEachKindOfLayerThatFits) {
  const Architecture deep = with_layers(tiny_nemotron_h(), {0, 1, 0, 1, 0, 2, 1, 3});
  EXPECT_EQ(cut_to_layers(deep, 5), with_layers(tiny_nemotron_h(), {0, 1, 0, 2, 3}));
  EXPECT_EQ(cut_to_layers(deep, 2), with_layers(tiny_nemotron_h(), {0, 1}));
  EXPECT_EQ(cut_to_layers(deep, 8), deep);
}

TEST(StepClock, TellsTheWaitForALateRankFromTheCommunication) {
  const int64_t ranks = test_world().size();
  const TestRank own;
  const LayoutGroups groups(test_world(), *own.device, to_stages(job_of(tiny_llama()), {.devices = ranks}),
                            false);
  StepClock clock(*own.stream, groups, 0);
  constexpr double late_seconds = 0.2;
  const bool is_late = test_world().rank() == 0;
  test_world().barrier();
  clock.start(true);
  clock.enter(Part::gemms);
  sleep_seconds(is_late ? late_seconds : 0);
  clock.meet(Part::gradient_reduction, Group::data);
  test_world().barrier();
  clock.stop();
  const PartSeconds parts = clock.settle().part_seconds;
  EXPECT_GE(parts[static_cast<size_t>(is_late ? Part::gemms : Part::stragglers)], late_seconds / 2);
  EXPECT_EQ(parts[static_cast<size_t>(Part::pipeline_idle)], 0);
  const double total_seconds = std::accumulate(parts.begin(), parts.end(), 0.0);
  EXPECT_NEAR(sum_over(test_world(), total_seconds), static_cast<double>(ranks) * total_seconds, 1e-9);
}

}  // namespace
}  // namespace plumbline
