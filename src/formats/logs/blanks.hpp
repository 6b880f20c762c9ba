#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "workload/operations/collective.hpp"

namespace plumbline::inline formats {

/// The values of --collective, --ranks and --nodes, for logs that do not state them.
struct GivenFacts {
  /// Either one collective for all tables that need it, or one for each such table in order.
  std::vector<CollectiveKind> collectives;
  std::optional<int64_t> ranks;
  std::optional<int64_t> nodes;
};

/// Fills in what a log does not state from the options, but never overrides the log. `where` names a table.
class Blanks {
 public:
  explicit Blanks(GivenFacts given) : given_(std::move(given)) {}

  /// Call it before each file's tables.
  void start_file();

  /// Chooses among the collectives that a table could be. Throws InputError if that stays ambiguous.
  CollectiveKind collective(const std::vector<CollectiveKind>& candidates, const std::string& where);
  /// Throws InputError if neither the log nor --ranks gives the count, since sizes and busbw depend on it.
  int64_t ranks(std::optional<int64_t> logged, const std::string& where);
  /// Returns 0 if unknown. Throws InputError if one --nodes would apply to files with different rank counts.
  int64_t nodes(std::optional<int64_t> logged, int64_t ranks, const std::string& where);

  /// Throws InputError for an option that filled no blank and that a log contradicts.
  void check_contradictions() const;

 private:
  std::optional<int64_t> fill(const std::string& option, std::optional<int64_t> logged,
                              std::optional<int64_t> given, const std::string& where);

  GivenFacts given_;
  size_t collectives_taken_ = 0;
  std::set<std::string> used_;
  /// The tables that took their node count from --nodes, keyed by their rank count.
  std::map<int64_t, std::string> filled_in_this_file_;
  std::map<int64_t, std::string> filled_in_earlier_files_;
  /// Keyed by the option's name.
  std::map<std::string, std::string> contradictions_;
};

}  // namespace plumbline::inline formats
