#include "workload/schedule/schedule.hpp"

#include <algorithm>

namespace plumbline {

StageSchedule::StageSchedule(int64_t stage, int64_t stages, int64_t micro_batches, int64_t chunks,
                             int64_t group)
    : micro_batches_(micro_batches),
      chunks_(chunks),
      group_(chunks == 1 ? micro_batches : (group > 0 ? group : stages)),
      warm_up_(std::min((chunks > 1 ? 2 : 1) * (stages - stage - 1) + (chunks - 1) * group_, passes())) {}

Task StageSchedule::operator[](int64_t position) const {
  if (position < warm_up_) {
    return run_at(Pass::forward, position).task;
  }
  if (position >= size() - warm_up_) {
    return run_at(Pass::backward, position - passes()).task;
  }
  const int64_t steady = position - warm_up_;
  return (steady % 2 == 0 ? run_at(Pass::forward, warm_up_ + steady / 2) : run_at(Pass::backward, steady / 2))
      .task;
}

int64_t StageSchedule::most_in_flight() const { return std::min(warm_up_ + 1, passes()); }

StageSchedule::Run StageSchedule::run_at(Pass pass, int64_t index) const {
  const int64_t first = index / (group_ * chunks_) * group_;
  const int64_t members = std::min(group_, micro_batches_ - first);
  const int64_t turn = (index - first * chunks_) / members;
  const int64_t member = (index - first * chunks_) % members;
  return {{pass, first + member, pass == Pass::forward ? turn : chunks_ - 1 - turn}, members - member};
}

StageSchedule StageSchedule::shortened() const {
  // Whole groups for the warm-up, and for one full turn of the steady state after it.
  const int64_t groups = warm_up_ / (group_ * chunks_) + 2;
  StageSchedule shorter = *this;
  shorter.micro_batches_ = std::min(micro_batches_, groups * group_ + micro_batches_ % group_);
  return shorter;
}

}  // namespace plumbline
