#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "backend/host_group.hpp"
#include "workload/layout/layout.hpp"

namespace plumbline::inline training {

constexpr size_t group_count = static_cast<size_t>(Group::world) + 1;

/// One rank's place in a layout whose stages have equal degrees, and its groups. Here `pipeline` is the rank
/// with its counterparts in all stages.
class LayoutGroups {
 public:
  /// All ranks must construct it together. The embedding group exists only if `share_embedding` is set.
  LayoutGroups(HostGroup& world, Device& device, const Layout& layout, bool share_embedding);

  int64_t stage() const { return rank_in(Group::pipeline); }
  int64_t rank_in(Group group) const { return hosts(group) != nullptr ? hosts(group)->rank() : 0; }
  int64_t size_of(Group group) const { return hosts(group) != nullptr ? hosts(group)->size() : 1; }

  /// Both return null if the rank is alone in its group.
  HostGroup* hosts(Group group) const { return members_.at(static_cast<size_t>(group)).hosts.get(); }
  Communicator* devices(Group group) const { return members_.at(static_cast<size_t>(group)).devices.get(); }

 private:
  struct Members {
    std::shared_ptr<HostGroup> hosts;
    std::shared_ptr<Communicator> devices;
  };

  std::array<Members, group_count> members_;
};

}  // namespace plumbline::inline training
