#pragma once

#include <list>
#include <mutex>
#include <string>

#include "core/cli/options.hpp"
#include "core/json/json.hpp"
#include "gguf_fit/reader/gguf.hpp"

namespace plumbline {

/// The GGUF headers that clients have sent, so that megabytes of tokenizer need not come with each question.
/// It is in memory, and forgets those that were used longest ago.
class HeaderStore {
 public:
  explicit HeaderStore(int64_t most_bytes) : most_bytes_(most_bytes) {}

  /// Returns the id to ask for it by.
  std::string add(GgufBytes header);
  std::optional<GgufBytes> find(const std::string& id);

 private:
  struct Entry {
    std::string id;
    GgufBytes header;
  };

  int64_t most_bytes_;
  std::mutex mutex_;
  /// The latest used comes first.
  std::list<Entry> entries_;
};

/// `planner fit`'s JSON, with what the page adds, for a request that names headers by id. Throws InputError.
Json answer_fit(const Command& command, Json body, HeaderStore& store);

}  // namespace plumbline
