#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "workload/operations/collective.hpp"

namespace plumbline {

/// What the user says that the logs do not.
struct GivenFacts {
  /// One for all the tables that need it, or one for each in turn.
  std::vector<CollectiveKind> collectives;
  std::optional<int64_t> ranks;
  std::optional<int64_t> nodes;
};

/// Fills a log's blanks from the options. What a log does say always stands. `where` names a table.
class Blanks {
 public:
  explicit Blanks(GivenFacts given) : given_(std::move(given)) {}

  /// Call it before each file's tables.
  void start_file();

  /// Chooses among the collectives that a table could be. Throws InputError if it is left in doubt.
  CollectiveKind collective(const std::vector<CollectiveKind>& candidates, const std::string& where);
  /// Throws InputError if nobody says, since sizes and bandwidths depend on it.
  int64_t ranks(std::optional<int64_t> logged, const std::string& where);
  /// 0 if nobody says. Throws InputError if one --nodes would stand for files of different sizes of job.
  int64_t nodes(std::optional<int64_t> logged, int64_t ranks, const std::string& where);

  /// Throws InputError for an option that filled no blank and that a log contradicts.
  void check_contradictions() const;

 private:
  std::optional<int64_t> fill(const std::string& option, std::optional<int64_t> logged,
                              std::optional<int64_t> given, const std::string& where);

  GivenFacts given_;
  size_t collectives_taken_ = 0;
  std::set<std::string> used_;
  /// The tables that took their nodes from the option, by their ranks.
  std::map<int64_t, std::string> filled_in_this_file_;
  std::map<int64_t, std::string> filled_in_earlier_files_;
  /// By option.
  std::map<std::string, std::string> contradictions_;
};

}  // namespace plumbline
