#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "training/exchange_plan.hpp"
#include "training/step_clock.hpp"

namespace plumbline::inline training {

/// Hands activations and their gradients between a stage and its neighbours. An interleaved schedule that
/// overlaps its transfers goes on while they run; any other waits for them.
class StageLink {
 public:
  StageLink(const Step& step, const LayoutGroups& groups, Device& device, Stream& stream, StepClock& clock);

  /// Before the task at `position`, or after the last: takes the result of the one before, and returns the
  /// input, if there is one. The last leaves nothing running.
  Buffer exchange(int64_t position, Buffer result);
  /// Drives a library that moves data only inside its own calls.
  void poll();

 private:
  struct Started {
    std::unique_ptr<Request> request;
    std::vector<int64_t> messages;
    Buffer sent;
    int64_t position = 0;
  };

  void start(std::span<const Transfer> transfers, const std::vector<int64_t>& messages, int64_t position,
             Buffer sent);

  std::vector<StageExchange> exchanges_;
  Communicator* communicator_;
  Device& device_;
  Stream& stream_;
  StepClock& clock_;
  int64_t message_bytes_ = 0;
  bool overlaps_;
  std::list<Started> started_;
  /// By message.
  std::map<int64_t, Buffer> received_;
};

}  // namespace plumbline::inline training
