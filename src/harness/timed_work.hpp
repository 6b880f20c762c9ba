#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace plumbline {

class Buffer;

/// Outputs are filled with this first: all ones is a NaN in every floating-point type.
constexpr uint8_t poison_byte = 0xFF;

/// Work that is allocated, filled and planned, so that running it is all that is left.
class TimedWork {
 public:
  virtual ~TimedWork() = default;

  /// Queues one call on its stream.
  virtual void run() = 0;

  /// What is wrong with the outputs, right after the first call. They were poisoned before it.
  virtual std::optional<std::string> find_error() = 0;

  /// If so, `set_up` runs before every call, outside the timed region, and calls are never batched.
  virtual bool needs_set_up() const { return false; }
  /// It runs before every sample in any case.
  virtual void set_up() {}
  /// The ranks stay out of the library for this long between their barrier and the timed region.
  virtual double pause_seconds() const { return 0; }

  /// False where back-to-back calls would overlap, as one-way messages do, and so not be isolated.
  virtual bool may_be_batched() const { return !needs_set_up(); }
  /// Whether a batch is always replayed from a recording, on a device that makes them.
  virtual bool is_recorded_in_batches() const { return false; }
  /// Calls are batched to last this long, where the clock alone would ask for less.
  virtual double shortest_sample_seconds() const { return 0; }
  /// Where given, a longer batch would find in a cache what has to come from memory.
  virtual std::optional<int64_t> most_batched_calls() const { return std::nullopt; }

  /// Gives the inputs this round's values and poisons the outputs, for another checked call.
  virtual void refill(int64_t /*round*/) {}

  /// Where a kernel's operands lie, or a collective's input and output.
  virtual std::vector<const Buffer*> buffers() const { return {}; }

  /// The times of the parts of the latest call, which has ended.
  virtual std::vector<double> phase_seconds() { return {}; }

  /// The one world rank that a call waits for, if there is only one.
  virtual std::optional<int> peer() const { return std::nullopt; }

  /// A round trip is two messages, for example.
  virtual int operations_per_call() const { return 1; }

  /// What a reader of the time should know.
  virtual std::string caveat() const { return {}; }
};

}  // namespace plumbline
