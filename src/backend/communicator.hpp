#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "backend/device.hpp"
#include "workload/operations/collective.hpp"

namespace plumbline::inline backend {

/// An asynchronous communication call. Its buffers must stay allocated until it is done.
class Request {
 public:
  virtual ~Request() = default;
  /// Polling also drives MPI, which makes progress only inside its own calls.
  virtual bool done() = 0;
  virtual void wait() = 0;
  /// Makes the stream's later work wait for the call, without necessarily blocking the host.
  virtual void join(Stream& /*stream*/) { wait(); }
  /// Waits for the call, and returns its duration on the device's clock if the host cannot time it.
  virtual std::optional<double> device_seconds() { return std::nullopt; }
};

struct Transfer {
  enum class Direction { send, receive };

  Direction direction = Direction::send;
  int peer = 0;
  void* data = nullptr;
  int64_t bytes = 0;
};

/// What Reduction::mulsum multiplies this rank's input by.
constexpr int mulsum_factor(int rank) { return 1 + rank % 2; }

/// Moves device memory among a group of ranks. All of them make the same collective calls in the same
/// order, and messages between two of them match in order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Creates a timer that suits this library's calls.
  virtual std::unique_ptr<Timer> create_timer() = 0;

  /// A caveat to print beside this collective's time, such as that the library lacks the type and our own
  /// code did the sums. It is usually empty. Throws Unsupported if `run` would.
  virtual std::string caveat(const Collective& collective) const = 0;

  /// The call is ordered on the stream like a kernel. As in NCCL, it is in place if the addresses are equal,
  /// or if the smaller buffer is this rank's part of the larger. all_to_all is never in place. A buffer that
  /// only the root uses is ignored on the other ranks. Throws Unsupported.
  virtual void run(Stream& stream, const Collective& collective, const void* send, void* receive) = 0;
  /// The transfers progress together, so two ranks can exchange without deadlock.
  virtual void run(Stream& stream, std::span<const Transfer> transfers) = 0;

  /// This is false if its asynchronous calls are serialised with other communicators' calls.
  virtual bool runs_beside_others() const { return true; }

  /// These start after the stream's earlier work and overlap its later work. They cost more than `run`.
  virtual std::unique_ptr<Request> start(Stream& stream, const Collective& collective, const void* send,
                                         void* receive) = 0;
  virtual std::unique_ptr<Request> start(Stream& stream, std::span<const Transfer> transfers) = 0;
};

}  // namespace plumbline::inline backend
