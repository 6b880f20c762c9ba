#include "training/stage_link.hpp"

#include <algorithm>
#include <utility>

namespace plumbline::inline training {
namespace {

/// A stage may run this many actions while an earlier send still holds its buffer.
constexpr int64_t most_actions_ahead = 2;

}  // namespace

StageLink::StageLink(const Step& step, const LayoutGroups& groups, Device& device, Stream& stream,
                     StepClock& clock)
    : exchanges_(plan_exchanges(step, groups.stage())),
      communicator_(groups.devices(Group::pipeline)),
      device_(device),
      stream_(stream),
      clock_(clock),
      overlaps_(step.layout.vpp() > 1 && step.layout.overlaps.pipeline) {
  if (const auto& transfer = step.stages.front().chunks.front().transfer) {
    message_bytes_ = transfer->collective.size_bytes();
  }
}

void StageLink::start(std::span<const Transfer> transfers, const std::vector<int64_t>& messages,
                      int64_t position, Buffer sent) {
  clock_.enter(Part::pipeline_transfers);
  // A GPU runs started calls one after another, so transfers progress together only within one call. On a CPU
  // they start separately, so that each can be awaited alone.
  const size_t together = device_.info().kind == "gpu" ? transfers.size() : 1;
  for (size_t first = 0; first < transfers.size(); first += together) {
    const auto own = std::span(messages).subspan(first, together);
    started_.push_back({communicator_->start(stream_, transfers.subspan(first, together)),
                        {own.begin(), own.end()},
                        std::exchange(sent, {}),
                        position});
  }
}

Buffer StageLink::exchange(int64_t position, Buffer result) {
  const auto& [send, receives, needed] = exchanges_.at(position);
  std::vector<Transfer> transfers;
  std::vector<int64_t> messages;
  const auto add = [&](const Message& message, Transfer::Direction direction, const Buffer& buffer) {
    transfers.push_back({direction, static_cast<int>(message.peer_stage), buffer.data(), buffer.bytes()});
    messages.push_back(message.number);
    clock_.post(message.number);
  };
  // The send comes first. Otherwise MPI's answer to the peer can wait behind the peer's whole message.
  if (send) {
    add(*send, Transfer::Direction::send, result);
  }
  for (const Message& message : receives) {
    add(message, Transfer::Direction::receive,
        received_[message.number] = device_.memory().allocate(message_bytes_));
  }
  if (!transfers.empty() && overlaps_) {
    start(transfers, messages, position, std::move(result));
  } else if (!transfers.empty()) {
    clock_.await(messages);
    communicator_->run(stream_, transfers);
  }

  const bool is_last = position + 1 == std::ssize(exchanges_);
  started_.remove_if([&](Started& started) {
    const bool is_due = is_last || (needed && std::ranges::count(started.messages, *needed) > 0) ||
                        (started.sent.bytes() > 0 && started.position + most_actions_ahead <= position);
    if (is_due) {
      clock_.await(started.messages);
      started.request->join(stream_);
    }
    return is_due;
  });
  return needed ? std::move(received_.extract(*needed).mapped()) : Buffer();
}

void StageLink::poll() {
  started_.remove_if([&](Started& started) {
    clock_.enter(Part::pipeline_transfers);
    return started.request->done();
  });
}

}  // namespace plumbline::inline training
