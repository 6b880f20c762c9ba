#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "harness/launch/roster.hpp"
#include "harness/recorder.hpp"

namespace plumbline {

/// Where a rank has been since its last progress.
struct Stall {
  double seconds = 0;
  std::string activity;
  std::optional<int> awaited_rank;
};

/// A thread that acts when the measuring one cannot: it saves results during a long measurement, and saves
/// and exits on a signal or a hang. It never calls MPI. There is one in a process.
class Supervisor {
 public:
  /// `recorder` is null except on rank 0. A timeout of 0 turns the watchdog off.
  Supervisor(std::string program, Recorder* recorder, double timeout_seconds, Roster roster = Roster());
  ~Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  /// Names what would be hanging, and starts the timeout again.
  void begin(std::string activity);
  /// Starts the timeout again.
  void note_progress() {
    progressed_.store(true, std::memory_order_relaxed);
    note_waiting_for(nobody);
  }
  /// Names the world rank that this one waits for, until the next progress.
  void note_waiting_for(int rank) { awaited_rank_.store(rank, std::memory_order_relaxed); }
  /// Until the next `begin`, this rank reports a hang, since rank 0 has no part in the work.
  void stand_in_for_rank_0() { stands_in_ = true; }
  /// For a rank that only waits for others, whose own watchdogs cover the work.
  void suspend_watchdog() { suspended_ = true; }
  /// Has the thread call this a few times a second, even with the watchdog suspended. It may be empty. Once
  /// this returns, the earlier observer is no longer running.
  void observe(std::function<void(const Stall&)> observer);

 private:
  static constexpr int nobody = -1;

  void watch();
  /// Whether this is the one rank that reports the end of the job.
  bool leads() const;
  /// The ranks that are known to hold this one up; may be empty.
  std::string suspects() const;
  void act_on_stall(double stalled_seconds);
  void tell_observer(double stalled_seconds);
  void save(const char* state);
  [[noreturn]] void end_on_signal(int signal_number);
  [[noreturn]] void end_on_timeout();

  std::string program_;
  Recorder* recorder_;
  double timeout_seconds_;
  Roster roster_;
  bool has_warned_ = false;
  /// Settled once for each stall. Otherwise a rank would take over from a leader that has reported and gone.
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

}  // namespace plumbline
