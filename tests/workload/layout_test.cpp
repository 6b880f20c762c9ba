#include "workload/layout/layout.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

#include "core/counts.hpp"
#include "support/errors.hpp"
#include "support/megatron_job.hpp"
#include "support/models.hpp"
#include "workload/architecture/model_config.hpp"
#include "workload/layout/layout_space.hpp"
#include "workload/schedule/schedule.hpp"

namespace plumbline {
namespace {

using testing::HasSubstr;

TEST(Layouts, EachRuleIsExplainedWithValuesThatWouldDo) {
  const Job job = under_megatron({load_model("llama-3.1-8b"), 8190, 32});
  const auto violation = [&](const UniformLayout& layout) {
    return find_violation(job, layout).value_or("valid");
  };
  EXPECT_EQ(violation({8, 2, 2}), "valid");
  EXPECT_THAT(violation({6, 3}), HasSubstr("32 attention heads; use TP 2 or 4"));
  EXPECT_THAT(violation({64, 64}), HasSubstr("32 attention heads; use TP 32"));
  EXPECT_THAT(violation({5, 1, 5}), HasSubstr("32 layers; use PP 4 or 8"));
  EXPECT_THAT(violation({6, 2, 2}), HasSubstr("--gpus 8"));
  EXPECT_THAT(violation({4, 4}), HasSubstr("--seq-length 8192"));
  EXPECT_THAT(violation({368, 2, 8}), HasSubstr("DP 23"));
}

TEST(Layouts, TheEmbeddingAndTheLossMayEachTakeALayersPlace) {
  const Job job = under_megatron({load_model("llama-3.1-405b"), 8192, 64});
  const UniformLayout layout{.devices = 4, .pp = 4, .split = {.counts_embedding = true, .counts_loss = true}};
  EXPECT_EQ(find_violation(job, layout), std::nullopt);
  EXPECT_THAT(pattern_of(job, layout).layers, testing::ElementsAre(31, 32, 32, 31));
  EXPECT_NE(find_violation(job, {4, 1, 4}), std::nullopt);
}

TEST(Layouts, PlacementMatchesCountingEveryGroupsNodes) {
  std::mt19937 random(2);
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(1 + random() % most); };
  const auto divisor_of = [&](int64_t whole) { return divisors(whole)[random() % divisors(whole).size()]; };
  for (int trial = 0; trial < 300; ++trial) {
    Stage degrees{{1}, up_to(5), up_to(4), up_to(3)};
    const int64_t devices = degrees.devices();
    degrees.etp = divisor_of(devices);
    degrees.ep = divisor_of(devices / degrees.etp);
    const auto [tp, cp, ep, etp] = std::tuple(degrees.tp, degrees.cp, degrees.ep, degrees.etp);
    const int64_t pp = up_to(4) + 1;
    const int64_t per_node = up_to(8);
    const int64_t stage = up_to(pp) - 1;
    const Layout layout{std::vector(pp, degrees)};
    // A group is the ranks that agree in every coordinate but its own.
    std::map<Group, std::map<std::pair<int64_t, int64_t>, std::multiset<int64_t>>> nodes;
    for (int64_t rank = 0; rank < devices * pp; ++rank) {
      const int64_t own_stage = rank / devices;
      const auto join_if = [&](bool member, Group group, int64_t outer, int64_t inner) {
        if (member) {
          nodes[group][{outer, inner}].insert(rank / per_node);
        }
      };
      join_if(own_stage == stage, Group::tensor, rank / tp, 0);
      join_if(own_stage == stage, Group::context, rank / (tp * cp), rank % tp);
      join_if(own_stage == stage, Group::data, 0, rank % tp);
      join_if(own_stage == stage, Group::expert_tensor, rank / etp, 0);
      join_if(own_stage == stage, Group::expert, rank / (etp * ep), rank % etp);
      join_if(own_stage == stage, Group::expert_data, 0, rank % (etp * ep));
      join_if(own_stage == stage || own_stage == (stage + 1) % pp, Group::pipeline, 0, rank % devices);
      join_if(own_stage == 0 || own_stage == (stage > 0 ? stage : pp - 1), Group::embedding, 0,
              rank % devices);
      join_if(true, Group::world, 0, 0);
    }
    for (const auto& [group, members] : nodes) {
      GroupPlacement most;
      for (const auto& [which, used] : members) {
        most = std::max(most, {std::ssize(used), std::ssize(std::set(used.begin(), used.end()))});
      }
      EXPECT_EQ(groups_of(group, layout, stage).on_nodes_of(per_node), most)
          << trial << " " << static_cast<int>(group);
    }
  }
}

}  // namespace
}  // namespace plumbline
