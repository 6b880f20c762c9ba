#pragma once

#include <list>
#include <mutex>
#include <string>

#include "core/cli/options.hpp"
#include "core/json/json.hpp"
#include "gguf_fit/reader/gguf.hpp"

namespace plumbline::inline web {

/// An LRU cache of the GGUF headers that clients have sent, so that megabytes of tokenizer need not come with
/// every request.
class HeaderStore {
 public:
  explicit HeaderStore(int64_t most_bytes) : most_bytes_(most_bytes) {}

  /// Returns the id that finds the header again.
  std::string add(GgufBytes header);
  std::optional<GgufBytes> find(const std::string& id);

 private:
  struct Entry {
    std::string id;
    GgufBytes header;
  };

  int64_t most_bytes_;
  std::mutex mutex_;
  /// The most recently used comes first.
  std::list<Entry> entries_;
};

/// Answers a request that names headers by id, with `planner fit`'s JSON and the page's extra keys.
Json answer_fit(const Command& command, Json body, HeaderStore& store);

}  // namespace plumbline::inline web
