#include "hardware/topology.hpp"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "hardware/catalogue.hpp"
#include "support/errors.hpp"

namespace plumbline {
namespace {

Topology racks_of_gb200(int64_t devices) {
  Topology topology{.is_gpu = true, .devices = devices, .devices_per_node = 4};
  topology.use_gpu(find_catalogue_device("GB200").value());
  return topology;
}

/// Lists every rank of every group.
int64_t most_units_touched(const RankGroups& groups, int64_t unit_devices) {
  size_t most = 0;
  for (int64_t group = 0; group < groups.repeats * groups.abreast; ++group) {
    const int64_t start =
        groups.first + group / groups.abreast * groups.size * groups.stride + group % groups.abreast;
    std::set<int64_t> units;
    for (int64_t member = 0; member < groups.size; ++member) {
      units.insert((start + member * groups.stride) / unit_devices);
    }
    most = std::max(most, units.size());
  }
  return static_cast<int64_t>(most);
}

TEST(Topology, AGroupsSpanAtEveryLevelIsWhatListingItsRanksGives) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 500; ++trial) {
    Topology topology = racks_of_gb200(100'000);
    const int64_t leaf = 72 * up_to(3);
    topology.add_tier({"spine", leaf, 2});
    const int64_t stride = up_to(40);
    const RankGroups groups{up_to(200) - 1, 2 + up_to(40), stride, stride, up_to(5)};
    const Span span = topology.place(groups);
    EXPECT_EQ(std::tuple(span.ranks, span.nodes, span.units[0], span.units[1], span.units[2]),
              std::tuple(groups.size, most_units_touched(groups, 4), most_units_touched(groups, 72),
                         most_units_touched(groups, leaf), 1))
        << trial;
  }
}

TEST(Topology, APairUsesTheNetworkUnlessTheJobFitsOneNvlinkDomain) {
  EXPECT_FALSE(racks_of_gb200(72).place(GroupPlacement{2, 2}).uses_network());
  EXPECT_TRUE(racks_of_gb200(144).place(GroupPlacement{2, 2}).uses_network());
  EXPECT_FALSE(racks_of_gb200(144).place(GroupPlacement{2, 1}).uses_network());
}

TEST(Topology, ALeafMustHoldWholeUnitsOfTheLevelBelow) {
  EXPECT_THAT(error_message([] { racks_of_gb200(512).add_tier({"spine", 128, 2, "gpus-per-leaf"}); }),
              testing::AllOf(testing::HasSubstr("--gpus-per-leaf 128"), testing::HasSubstr("such as 144")));
}

}  // namespace
}  // namespace plumbline
