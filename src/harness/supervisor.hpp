#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "harness/launch/local_peers.hpp"
#include "harness/recorder.hpp"

namespace plumbline::inline harness {

/// How long a rank has made no progress, and in what.
struct Stall {
  double seconds = 0;
  std::string activity;
  std::optional<int> awaited_rank;
};

/// The process's watchdog thread. It checkpoints results during a long measurement, and saves them and exits
/// on a signal or a hang. It never calls MPI.
class Supervisor {
 public:
  /// `recorder` is null except on rank 0. A timeout of 0 turns the watchdog off.
  Supervisor(std::string program, Recorder* recorder, double timeout_seconds,
             LocalPeers peers = LocalPeers());
  ~Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  /// Names the current activity for a hang's message, and restarts the timeout.
  void begin(std::string activity);
  /// Restarts the timeout.
  void note_progress() {
    progressed_.store(true, std::memory_order_relaxed);
    note_waiting_for(nobody);
  }
  /// Names the world rank that this one waits for, until the next progress.
  void note_waiting_for(int rank) { awaited_rank_.store(rank, std::memory_order_relaxed); }
  /// Makes this rank report hangs until the next `begin`, because rank 0 takes no part in the work.
  void stand_in_for_rank_0() { stands_in_ = true; }
  /// Call this on a rank that only waits for others, whose own watchdogs cover the work.
  void suspend_watchdog() { suspended_ = true; }
  /// The thread calls `observer` a few times a second, even while suspended. It may be empty. Once this
  /// returns, the previous observer is no longer running.
  void observe(std::function<void(const Stall&)> observer);

 private:
  static constexpr int nobody = -1;

  void watch();
  /// Whether this is the one rank that reports the end of the job.
  bool leads() const;
  /// Names the ranks that this one is known to be waiting for, if any.
  std::string suspects() const;
  void act_on_stall(double stalled_seconds);
  void tell_observer(double stalled_seconds);
  [[noreturn]] void end_on_signal(int signal_number);
  [[noreturn]] void end_on_timeout();

  std::string program_;
  Recorder* recorder_;
  double timeout_seconds_;
  LocalPeers peers_;
  bool has_warned_ = false;
  /// This is decided once per stall. Otherwise a rank would take over from a leader that has already exited.
  std::optional<bool> leads_stall_;
  std::atomic<int> awaited_rank_ = nobody;
  std::atomic<bool> stands_in_ = false;
  std::atomic<bool> progressed_ = false;
  std::atomic<bool> suspended_ = false;
  std::mutex mutex_;
  std::string activity_;
  std::mutex observer_mutex_;
  std::function<void(const Stall&)> observer_;
  std::thread thread_;
};

}  // namespace plumbline::inline harness
