#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "formats/trace.hpp"
#include "model/timing/part_times.hpp"
#include "training/layout_groups.hpp"

namespace plumbline::inline training {

/// Where one rank's step went.
struct StepAccount {
  /// They add up to the time of the slowest rank.
  PartSeconds part_seconds{};
  /// Its passes, and all that is not computation.
  std::vector<TraceSpan> spans;
};

/// Divides a rank's step into the planner's parts. The wait for a rank that comes later is told from the
/// communication that follows it by comparing the ranks' times of arrival afterwards.
class StepClock {
 public:
  /// `messages` is the count of the pipeline's.
  StepClock(Stream& stream, const LayoutGroups& groups, int64_t messages);

  /// The ranks have just left a barrier. If it is on, the stream is waited for at every change of part, which
  /// slows a GPU; otherwise the calls below do nothing.
  void start(bool is_on);

  /// The time from now on counts as this.
  void enter(Part part);
  /// The same, for a call that ends only when all of the group have made it.
  void meet(Part part, Group group);
  /// This rank's end of a pipeline message is ready; and it waits for some whose ends are.
  void post(int64_t message);
  void await(const std::vector<int64_t>& messages);

  void begin_pass(std::string name, Pass pass);
  void end_pass();
  void stop();

  /// All ranks call it together, after a step in which it was on.
  StepAccount settle();
  bool is_on() const { return is_on_; }

 private:
  struct Stretch {
    Part part;
    double start_seconds;
    Group group = Group::world;
    /// Positions among the group's arrivals.
    std::vector<int64_t> meetings;
  };

  double now_seconds();
  std::vector<double>& arrivals(Group group) { return arrival_seconds_.at(static_cast<size_t>(group)); }

  Stream& stream_;
  const LayoutGroups& groups_;
  int64_t messages_;
  bool is_on_ = false;
  Stopwatch since_start_;
  std::vector<Stretch> stretches_;
  std::array<std::vector<double>, group_count> arrival_seconds_;
  std::vector<TraceSpan> passes_;
};

}  // namespace plumbline::inline training
