#pragma once

#include <fmt/core.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace plumbline::inline core {

enum class ExitStatus { done = 0, answer_is_no = 1, bad_input = 2, could_not_finish = 3 };

/// A failure that the user is told about. The message says what, where, and what to do.
class Error : public std::runtime_error {
 public:
  Error(ExitStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

/// The request is at fault, and its user can correct it.
class InputError : public Error {
 public:
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : Error(ExitStatus::bad_input, fmt::format(format, std::forward<Args>(args)...)) {}

  /// The same error, with the options that a user would change to correct it, named without dashes and most
  /// likely first. A file is named by the option that gives it. The web page marks one of their fields.
  InputError about(std::vector<std::string> options) const {
    InputError error = *this;
    error.options_ = std::make_shared<const std::vector<std::string>>(std::move(options));
    return error;
  }

  std::vector<std::string> options() const { return options_ ? *options_ : std::vector<std::string>(); }

 private:
  /// Shared, since copying an exception must not throw.
  std::shared_ptr<const std::vector<std::string>> options_;
};

class RunError : public Error {
 public:
  template <typename... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : Error(ExitStatus::could_not_finish, fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The device or library cannot do this. A sweep reports it and continues.
class Unsupported : public RunError {
 public:
  using RunError::RunError;
};

}  // namespace plumbline::inline core
