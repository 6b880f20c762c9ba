#pragma once

#include <cmath>
#include <string>

#include "core/error.hpp"

namespace plumbline::inline model {

/// What comes from the catalogue is assumed: nothing was measured on the user's machine.
enum class Source { measured, estimated, catalogue };

constexpr size_t source_count = 3;

/// An operation's time, and what it rests on.
struct Estimate {
  double seconds = 0;
  Source source = Source::measured;
  /// Unless it was measured, what it was made from.
  std::string basis;
  /// The run of the profile that it came from, if any.
  std::string run;
  /// Whether that measurement shared its CPUs.
  bool oversubscribed = false;
  /// Why it may be far off, and what to do, in words that follow "5% of the plan". Usually empty.
  std::string caveat;
  /// Whether an estimate lies outside what was measured, and not between measurements.
  bool extrapolated = false;
  /// A range meant to hold nine true times in ten. For a measurement, both are `seconds`.
  double low_seconds = 0;
  double high_seconds = 0;
  /// What would measure it; empty if it was measured. `profile_command_name` needs the job's options added.
  std::string command;

  /// Sets the range to factors of e^below and e^above around `seconds`.
  void set_range(double below, double above) {
    low_seconds = seconds * std::exp(-below);
    high_seconds = seconds * std::exp(above);
  }
};

constexpr const char* profile_command_name = "clusterbench profile";

/// Nothing in the profile or the catalogue says what an operation costs.
class MissingMeasurement : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace plumbline::inline model
