#pragma once

#include <map>
#include <memory>
#include <vector>

#include "harness/case.hpp"
#include "harness/launch/machine.hpp"
#include "harness/progress.hpp"
#include "harness/sampling.hpp"
#include "harness/supervisor.hpp"

namespace plumbline {

struct MeasureOptions {
  SamplingRule rule;
  /// Cases that it leaves no room for are passed over.
  double limit_seconds = forever_seconds;
  /// Each case runs on one rank's device, and not on all of them. Not for collectives.
  bool shard = false;
  /// Called on rank 0, in order, with each case's position and rows. It returns rows of its own to record.
  std::function<std::vector<Measurement>(size_t, const std::vector<Measurement>&)> after_case;
  bool shows_progress = true;
};

/// What a benchmark measures with. Every rank makes the same calls.
class Session {
 public:
  struct Services {
    HostGroup& world;
    Machine& machine;
    Supervisor& supervisor;
    /// Null except on rank 0.
    Recorder* recorder;
    Progress::Style progress_style;
    double timeout_seconds;
    /// On rank 0: results of earlier runs, whose cases are not measured again.
    std::map<MeasurementKey, Measurement> earlier_rows;
    /// For rank 0, on any thread, when the ranks cannot go on together: saves and reports the run as it
    /// stands, and ends the job.
    std::function<void()> end_job;
  };

  explicit Session(Services services);

  /// Measures the cases in order and records them. One that is too large for memory, or that the device
  /// cannot do, is recorded as such. Every rank gets each case's slowest median, or NaN if it has none.
  std::vector<double> measure(const std::vector<Case>& cases, const MeasureOptions& options);

  /// Changes the run, on rank 0 only.
  void record(const std::function<void(Run&)>& change) const;

  const Services& services() const { return services_; }
  int64_t cases_passed_over() const { return passed_over_; }
  int64_t cases_resumed() const { return resumed_; }

 private:
  /// The groups of one placement, as this rank sees them. The pointers are null if it is in none.
  struct Groups {
    std::vector<int> ranks;
    std::unique_ptr<HostGroup> control;
    std::unique_ptr<Communicator> communicator;
    std::unique_ptr<Timer> timer;
    /// This rank's own group, from which further communicators are opened.
    std::unique_ptr<HostGroup> own;
    std::unique_ptr<Communicator> second_communicator;
  };
  using Rows = std::vector<Measurement>;

  Groups& groups_for(const Case& planned);
  void open_groups(const Case& planned, Groups& groups) const;
  /// For each kind of device, or none.
  Rows earlier_rows_of(const Measurement& record) const;
  /// These two return the rows on rank 0. In the second, rank i measures case i alone.
  Rows measure_together(const Case& planned, const SamplingRule& rule);
  std::vector<Rows> measure_apart(const std::vector<const Case*>& cases, const SamplingRule& rule);
  RankSamples sample_in(const Groups& groups, TimedWork& work, const SamplingRule& rule);
  void store(const Case& planned, const Rows& rows);
  std::unique_ptr<TimedWork> prepare(const Case& planned, const Groups* groups, const SamplingRule& rule,
                                     std::string& refusal);
  /// Results are due if rank 0 has seen their ranks finish; otherwise those ranks' own watchdogs cover them.
  std::map<int, RankSamples> collect(const std::vector<int>& ranks, const std::optional<RankSamples>& own,
                                     bool are_due);
  /// Passes over empty messages, which are signs of life. A timeout of 0 waits for ever.
  std::string receive(int rank, double timeout_seconds) const;
  Rows rows_of(const Case& planned, const SamplingRule& rule, const std::map<int, RankSamples>& samples);

  Services services_;
  std::unique_ptr<Stream> stream_;
  /// By placement, or by the groups that a case lists.
  std::map<std::pair<GroupPlacement, std::vector<int>>, Groups> groups_;
  /// The sensors' readings for cases that are measured and not yet stored.
  std::map<const Case*, std::vector<MetricRecord>> readings_;
  int64_t passed_over_ = 0;
  int64_t resumed_ = 0;
};

}  // namespace plumbline
