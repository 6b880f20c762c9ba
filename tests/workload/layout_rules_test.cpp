#include <gmock/gmock.h>

#include <numeric>

#include "support/errors.hpp"
#include "support/megatron_job.hpp"
#include "support/random_runs.hpp"
#include "workload/architecture/model_config.hpp"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string violation(const char* model, const UniformLayout& layout, int64_t global_batch = 64) {
  return find_violation(under_megatron({load_model(model), 4096, global_batch, DataType::bf16}), layout)
      .value_or("valid");
}

TEST(LayoutRules, ExpertsHaveTheirOwnGrid) {
  EXPECT_EQ(violation("mixtral-8x7b", {.devices = 8, .tp = 2, .cp = 4, .ep = 8, .etp = 1}), "valid");
  EXPECT_THAT(violation("mixtral-8x7b", {.devices = 8, .tp = 2, .ep = 8}),
              HasSubstr("ETP 2 (TP's, without --etp) x EP 8 x PP 1 does not divide the 8 devices"));
  EXPECT_THAT(violation("mixtral-8x7b", {.devices = 6, .ep = 3}), HasSubstr("8 experts; use EP 2 or 4"));
  EXPECT_THAT(violation("mixtral-8x7b", {.devices = 6, .etp = 3}), HasSubstr("use ETP 2 or 4"));
  EXPECT_THAT(violation("mixtral-8x7b", {.devices = 2, .tp = 2, .sequence_parallel = false}),
              HasSubstr("need sequence parallelism"));
  EXPECT_THAT(violation("gpt-oss-20b", {.devices = 2, .tp = 2}), HasSubstr("use --etp 1"));
  EXPECT_THAT(violation("llama-3.1-8b", {.devices = 2, .ep = 2}), HasSubstr("has none; use EP 1"));
  EXPECT_THAT(violation("llama-3.1-8b", {.devices = 8, .etp = 3}), HasSubstr("ETP 3"));
}

TEST(LayoutRules, SplitsAreExplainedWithCountsThatWouldDo) {
  const auto split = [](int64_t pp, int64_t vpp, const LayerSplit& how) {
    return violation("llama-3.1-8b", {.devices = pp, .pp = pp, .vpp = vpp, .split = how});
  };
  EXPECT_THAT(split(4, 3, {}), HasSubstr("use VPP 2 or 4"));
  EXPECT_THAT(split(4, 1, {.last_stage_layers = 3}), HasSubstr("give the ends 2 or 5 in all"));
  EXPECT_THAT(split(4, 2, {.last_stage_layers = 5}), HasSubstr("use 6 or 4"));
  EXPECT_THAT(split(2, 1, {10, 10}), HasSubstr("add up to the model's 32"));
  EXPECT_THAT(split(4, 1, {.first_stage_layers = 5, .counts_loss = true}), HasSubstr("keep one kind"));
  EXPECT_THAT(split(2, 1, {.pattern = parse_pipeline_pattern("Et*10|t*10L")}),
              HasSubstr("'Et*16|t*16L' would do"));
  EXPECT_THAT(split(2, 1, {.pattern = parse_pipeline_pattern("Et*16|t*16mL")}),
              HasSubstr("--mtp-num-layers"));
  EXPECT_THAT(violation("llama-3.1-405b", {.devices = 8, .pp = 8}), HasSubstr("--account-for-embedding"));
}

TEST(LayoutRules, InterleavingNeedsWholeGroups) {
  UniformLayout layout{.devices = 4, .pp = 4, .vpp = 2};
  EXPECT_THAT(violation("llama-3.1-8b", layout, 6), HasSubstr("--global-batch-size 8 or 4"));
  layout.interleave_group = 6;
  EXPECT_EQ(violation("llama-3.1-8b", layout, 10), "valid");
  EXPECT_THAT(violation("llama-3.1-8b", layout, 9), HasSubstr("none shorter than PP 4"));
  EXPECT_THAT(violation("llama-3.1-8b", {.devices = 2, .pp = 2, .vpp = 2, .overlaps = {.pipeline = false}}),
              HasSubstr("PP above 2"));
}

TEST(LayoutRules, RecomputeAndContextSettingsMustSuitTheModel) {
  EXPECT_THAT(violation("llama-3.1-8b", {.recompute = {RecomputeGranularity::full}}),
              HasSubstr("needs a method and a layer count"));
  EXPECT_THAT(violation("llama-3.1-8b", {.recompute = Recompute::selective({.mla_up_proj = true})}),
              HasSubstr("needs latent attention"));
  EXPECT_THAT(violation("llama-3.1-8b", {.devices = 3, .cp = 3}), HasSubstr("--seq-length 4098 or 4092"));
  EXPECT_THAT(violation("llama-3.1-8b",
                        {.devices = 16, .tp = 4, .cp = 4, .context_exchange = ContextExchange::all_to_all}),
              HasSubstr("2 key/value heads of a TP rank"));
}

bool has_plain_split(int64_t layers, const UniformLayout& layout) {
  const auto& [first, last, embedding, loss, pattern] = layout.split;
  if (pattern || (!first && !last)) {
    return pattern ? !first && !last && !embedding && !loss
                   : (layers + (embedding ? 1 : 0) + (loss ? 1 : 0)) % (layout.pp * layout.vpp) == 0;
  }
  const int64_t ranks = layout.pp - (first ? 1 : 0) - (last ? 1 : 0);
  const int64_t rest = layers - first.value_or(0) - last.value_or(0);
  return !embedding && !loss && layout.pp > 1 && first.value_or(0) % layout.vpp == 0 &&
         last.value_or(0) % layout.vpp == 0 &&
         (ranks == 0 ? rest == 0 : rest > 0 && rest % (ranks * layout.vpp) == 0);
}

/// Megatron-LM's assertions as one condition, for the settings that RandomRuns varies.
bool is_plainly_valid(const Job& job, const UniformLayout& layout) {
  const Architecture& model = job.model;
  const auto [tp, cp, pp, etp] = std::tuple(layout.tp, layout.cp, layout.pp, layout.expert_tp());
  if (layout.devices % (tp * cp * pp) != 0 || layout.devices % (etp * layout.ep * pp) != 0 ||
      job.global_batch % (layout.micro_batch * layout.dp()) != 0) {
    return false;
  }
  const int64_t batches = job.global_batch / layout.micro_batch / layout.dp();
  const int64_t group = layout.interleave_group > 0 ? layout.interleave_group : pp;
  const bool widths = model.heads % tp == 0 && model.kv_heads % tp == 0 && model.mlp_width % tp == 0;
  const bool experts = model.experts.count == 0
                           ? layout.ep == 1
                           : model.experts.count % layout.ep == 0 && model.experts.width % etp == 0 &&
                                 model.experts.shared_width % tp == 0 &&
                                 (tp == 1 || layout.sequence_parallel);
  const bool sequence = (cp == 1 || (job.sequence % (2 * cp) == 0 && job.fused_attention)) &&
                        (!layout.sequence_parallel || job.sequence / cp % tp == 0);
  const bool interleaving = layout.vpp == 1 || (pp > 1 && pp <= group && group <= batches &&
                                                (batches % group == 0 || batches % group >= pp));
  const Recompute& recompute = layout.recompute;
  const bool mtp = job.mtp_layers == 0 ||
                   (model.rotary && (recompute.method != RecomputeMethod::uniform || recompute.layers == 1));
  return widths && experts && sequence && interleaving && mtp && has_plain_split(model.layers, layout) &&
         (!recompute.modules.mla_up_proj || model.latent.kv_rank > 0);
}

TEST(LayoutRules, AgreeWithAPlainConditionAndPlaceEveryLayer) {
  RandomRuns runs(3);
  int valid = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const auto [job, layout] = runs.any();
    const auto found = find_shape_violation(job, layout);
    ASSERT_EQ(!found, is_plainly_valid(job, layout)) << trial << ": " << found.value_or("valid");
    if (!found) {
      const std::vector<int64_t> layers = pattern_of(job, layout).layers;
      EXPECT_EQ(std::reduce(layers.begin(), layers.end()), job.model.layers) << trial;
      EXPECT_THAT(layers, testing::Each(testing::Ge(0))) << trial;
      ++valid;
    }
  }
  EXPECT_GT(valid, 200);
}

TEST(PipelinePatterns, ExpandAsMegatronsDo) {
  const auto layers = [](const char* text) { return parse_pipeline_pattern(text).layers; };
  EXPECT_THAT(layers("Et*3|(t*4|)*2tL"), ElementsAre(3, 4, 4, 1));
  EXPECT_THAT(layers("E,t,t|*3t*0,L"), ElementsAre(2, 0, 0, 0));
  EXPECT_THAT(layers("E(t|t)*2(tt)*0L"), ElementsAre(1, 2, 1));
  EXPECT_EQ(layers("Et|(tt|)*30L").size(), 32);
  EXPECT_TRUE(parse_pipeline_pattern("Et|tm*2|L") == PipelinePattern({1, 1, 0}, 2, 1));
}

TEST(PipelinePatterns, AWrongStringIsRefusedWithItsFault) {
  for (const auto& [text, fault] : {std::pair("t*999999999999", "repeats too much"),
                                    {"E(t*99999)*99999L", "repeats too much"},
                                    {"Et*99999999999999999999999L", "repeats too much"},
                                    {"E((tt)*8|)*2L", "inside another"},
                                    {"E(tt)L", "no *n"},
                                    {"Et*L", "no count"},
                                    {"Et tL", "a space"},
                                    {"ETL", "'T'"},
                                    {"", "start with the embedding"},
                                    {"Et|t", "end with the loss"},
                                    {"Emt|L", "after every t"},
                                    {"Etm|mL", "in one stage"}}) {
    EXPECT_THAT(error_message([&] { parse_pipeline_pattern(text); }), HasSubstr(fault)) << text;
  }
}

TEST(PipelinePatterns, ABalancedOneReadsBackFromItsText) {
  for (int64_t layers = 1; layers <= 40; ++layers) {
    for (int64_t chunks = 1; chunks <= layers + 2; ++chunks) {
      PipelinePattern pattern = balanced_pattern(layers, chunks, layers % 3);
      ASSERT_TRUE(parse_pipeline_pattern(to_string(pattern)) == pattern) << to_string(pattern);
      EXPECT_EQ(std::reduce(pattern.layers.begin(), pattern.layers.end()), layers);
      ++pattern.layers.front();
      ++pattern.layers.back();
      const auto [least, most] = std::minmax_element(pattern.layers.begin(), pattern.layers.end());
      EXPECT_LE(*most - *least, 1) << layers << " in " << chunks;
    }
  }
}

}  // namespace
}  // namespace plumbline
