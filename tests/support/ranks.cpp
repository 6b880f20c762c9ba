#include "support/ranks.hpp"

#include <gtest/gtest.h>

#include "backend/cpu/cpu_device.hpp"
#include "backend/mpi/mpi_world.hpp"
#include "core/units.hpp"
#include "harness/launch/launcher.hpp"

namespace plumbline {
namespace {

HostGroup* world = nullptr;

}  // namespace

HostGroup& test_world() { return *world; }

TestRank::TestRank()
    : device(open_cpu_device({1, gibibyte, gibibyte})),
      stream(device->create_stream()),
      communicator(world->open_communicator(*device)) {}

}  // namespace plumbline

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // Small pieces put the path for buffers of over 2 GiB within a test's reach.
  const auto group = plumbline::detect_launcher().present
                         ? plumbline::open_mpi_world(64 * plumbline::kibibyte)
                         : plumbline::open_solo_group();
  plumbline::world = group.get();
  return RUN_ALL_TESTS();
}
