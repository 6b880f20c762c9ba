#pragma once

#include <cmath>
#include <string>

#include "core/error.hpp"

namespace plumbline::inline model {

/// A time from the catalogue is an assumption: nothing was measured on the user's machine.
enum class Source { measured, estimated, catalogue };

constexpr size_t source_count = 3;

/// An operation's time, and where it comes from.
struct Estimate {
  double seconds = 0;
  Source source = Source::measured;
  /// What the estimate was derived from, unless the operation was measured.
  std::string basis;
  /// The run of the profile that it came from, if any.
  std::string run;
  /// Whether that measurement shared its CPUs.
  bool oversubscribed = false;
  /// Why it may be far off, and what to do, in words that follow "5% of the plan". Usually empty.
  std::string caveat;
  /// Whether an estimate lies outside what was measured, and not between measurements.
  bool extrapolated = false;
  /// A range that should contain nine true times in ten. For a measurement, both ends are `seconds`.
  double low_seconds = 0;
  double high_seconds = 0;
  /// The command that would measure it, or empty if it was measured. `profile_command_name` needs the job's
  /// options added.
  std::string command;

  /// Sets the range to factors of e^below and e^above around `seconds`.
  void set_range(double below, double above) {
    low_seconds = seconds * std::exp(-below);
    high_seconds = seconds * std::exp(above);
  }
};

constexpr const char* profile_command_name = "clusterbench profile";

/// Thrown if neither the profile nor the catalogue gives a time for an operation.
class MissingMeasurement : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace plumbline::inline model
