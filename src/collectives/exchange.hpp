#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectives/routes.hpp"
#include "harness/case.hpp"

namespace plumbline {

/// One rank's buffers for one collective, filled and checked with patterns.
class Exchange {
 public:
  /// On the context's communicator. Exchanges that run together take different `salt`s, so that neither
  /// passes with the other's data.
  Exchange(const Traffic& traffic, const CaseContext& context, int salt = 0);

  void run();
  std::unique_ptr<Request> start();

  /// Writes this round's input over a poisoned output.
  void fill(int64_t round);
  /// After one call since `fill`.
  std::optional<std::string> find_error() const;

  const std::string& caveat() const { return caveat_; }
  std::vector<const Buffer*> buffers() const { return {&input_buffer_, &output_buffer_}; }

 private:
  void* at(void* base, int64_t element) const;
  void allocate();
  void list_transfers();
  void copy_own_block();

  Traffic traffic_;
  CaseContext context_;
  Communicator& communicator_;
  std::string caveat_;
  int salt_;
  /// Of the round and the salt.
  int64_t pattern_round_ = 0;
  std::vector<RoutedBlock> incoming_;
  /// In place, there is only the second.
  Buffer input_buffer_;
  Buffer output_buffer_;
  void* input_ = nullptr;
  void* output_ = nullptr;
  std::vector<Transfer> transfers_;
  /// What this rank sends to itself, in a list of transfers.
  RoutedBlock own_block_;
};

}  // namespace plumbline
