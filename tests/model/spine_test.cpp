#include <gtest/gtest.h>

#include <map>
#include <random>

#include "core/units.hpp"
#include "measured_rows.hpp"
#include "model/timing/operations/link_model.hpp"

namespace plumbline {
namespace {

Cluster h100s_under_spine(int64_t leaf_devices, double oversubscription) {
  Cluster cluster = h100_cluster();
  cluster.devices = 1024;
  cluster.add_tier({"spine", leaf_devices, oversubscription});
  return cluster;
}

/// Adds up every group's flows, for a buffer of one byte, and returns the load on the busiest leaf's uplinks.
double busiest_uplink_bytes(CollectiveKind kind, const RankGroups& groups, int64_t leaf_devices) {
  std::map<int64_t, double> loads;
  for (int64_t group = 0; group < groups.repeats * groups.abreast; ++group) {
    const int64_t start = group / groups.abreast * groups.size * groups.stride + group % groups.abreast;
    const auto send = [&](int64_t from, int64_t to, double bytes) {
      const int64_t leaf = (start + from * groups.stride) / leaf_devices;
      loads[leaf] += leaf != (start + to * groups.stride) / leaf_devices ? bytes : 0;
    };
    const auto size = static_cast<double>(groups.size);
    for (int64_t from = 0; from < groups.size; ++from) {
      if (kind != CollectiveKind::all_to_all) {
        send(from, (from + 1) % groups.size, kind == CollectiveKind::sendrecv ? 1 : (size - 1) / size);
        continue;
      }
      for (int64_t to = 0; to < groups.size; ++to) {
        send(from, to, 1 / size / CatalogueConstants().all_to_all_network_share);
      }
    }
  }
  return std::ranges::max_element(loads, {}, [](const auto& load) { return load.second; })->second;
}

TEST(Spine, ACollectiveTakesAsLongAsItsFlowsNeedOnTheUplinksOrElseItsOldTime) {
  std::mt19937 random(1);
  const auto power_up_to = [&](unsigned most) { return int64_t{1} << (random() % (most + 1)); };
  int slowed = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t leaf = 8 * power_up_to(4);
    const auto ratio = static_cast<double>(power_up_to(4));
    const Cluster cluster = h100s_under_spine(leaf, ratio);
    const int64_t stride = power_up_to(5);
    const int64_t size = 2 * power_up_to(4);
    const RankGroups groups{0, size, stride, stride, 1024 / size / stride};
    const CollectiveKind kind =
        std::array{CollectiveKind::all_gather, CollectiveKind::all_to_all, CollectiveKind::sendrecv}.at(
            trial % 3);
    const double uplink_rate = cluster.network().bytes_per_second * CatalogueConstants().network_efficiency *
                               static_cast<double>(leaf) / 8 / ratio;
    const double flat = LinkModel(h100_cluster(), {}).seconds_per_byte({kind, h100_cluster().place(groups)});
    const double expected = std::max(flat, busiest_uplink_bytes(kind, groups, leaf) / uplink_rate);
    EXPECT_NEAR(LinkModel(cluster, {}).seconds_per_byte({kind, cluster.place(groups)}) / expected, 1, 1e-9)
        << trial;
    slowed += expected > 1.01 * flat ? 1 : 0;
  }
  EXPECT_GT(slowed, 30);
}

TEST(Spine, ASmallPipelineStageHasItsLeafsWholeUplink) {
  const Cluster cluster = h100s_under_spine(256, 4);
  const auto slowdown = [&](int64_t stage_devices) {
    const RankGroups pairs{256 - stage_devices, 2, stage_devices, stage_devices, 1};
    const LinkModel links(cluster, {});
    return links.seconds_per_byte({CollectiveKind::pt2pt, cluster.place(pairs)}) /
           links.seconds_per_byte({CollectiveKind::pt2pt, cluster.place(GroupPlacement{2, 2})});
  };
  EXPECT_DOUBLE_EQ(slowdown(32), 1);
  EXPECT_DOUBLE_EQ(slowdown(64), 2);
  EXPECT_DOUBLE_EQ(slowdown(256), 4);
}

TEST(Spine, GroupsThatAreNotAlignedWithTheLeavesAreNeverFasterThanTheirFlows) {
  std::mt19937 random(2);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t leaf = 8 * up_to(12);
    const Cluster cluster = h100s_under_spine(leaf, 8);
    const int64_t stride = up_to(16);
    const int64_t size = 1 + up_to(15);
    const RankGroups groups{0, size, stride, stride, 1024 / size / stride};
    const double uplink_rate = cluster.network().bytes_per_second * CatalogueConstants().network_efficiency *
                               static_cast<double>(leaf) / 8 / 8;
    EXPECT_GE(LinkModel(cluster, {}).seconds_per_byte({CollectiveKind::all_gather, cluster.place(groups)}) *
                  (1 + 1e-9),
              busiest_uplink_bytes(CollectiveKind::all_gather, groups, leaf) / uplink_rate)
        << trial;
  }
}

TEST(Spine, ItNeverMakesAGroupFasterThanTheSameMeasurementsWouldWithoutIt) {
  const Collective gather = sized(CollectiveKind::all_gather, 3 * gibibyte);
  for (const int64_t nodes : {2, 3, 4, 16}) {
    const std::vector rows{h100_row(gather.kind, 1024, {8 * nodes, nodes}, 1e-4),
                           h100_row(gather.kind, 3 * gibibyte, {8 * nodes, nodes}, 0.01)};
    Estimator flat = estimator_of(rows, h100_cluster());
    Estimator under_spine = estimator_of(rows, h100s_under_spine(16, 4));
    for (const int64_t stride : {1, 2, 8}) {
      for (const int64_t size : {4, 16, 24, 32}) {
        const auto seconds_by = [&](Estimator& estimator) {
          return estimator
              .estimate_at(gather, estimator.cluster().place(RankGroups{0, size, stride, stride, 1}))
              .second.seconds;
        };
        EXPECT_GE(seconds_by(under_spine) * (1 + 1e-9), seconds_by(flat))
            << nodes << " " << stride << " " << size;
      }
    }
  }
}

TEST(Spine, AMeasurementInsideALeafDoesNotStandForAGroupThatCrossesTheSpine) {
  const Cluster cluster = h100s_under_spine(32, 4);
  const Collective reduce = sized(CollectiveKind::all_reduce, gibibyte);
  Estimator estimator = estimator_of(
      {h100_row(reduce.kind, 8, {4, 4}, 1e-5), h100_row(reduce.kind, gibibyte, {4, 4}, 0.1)}, cluster);
  const Estimate near = estimator.estimate_at(reduce, cluster.place(RankGroups{0, 4, 8, 8, 1})).second;
  const Estimate far = estimator.estimate_at(reduce, cluster.place(RankGroups{0, 4, 32, 32, 1})).second;
  EXPECT_EQ(near.source, Source::measured);
  EXPECT_EQ(far.source, Source::estimated);
  EXPECT_NEAR(far.seconds / near.seconds, 4, 0.05);
}

}  // namespace
}  // namespace plumbline
