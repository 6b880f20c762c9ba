#include "harness/launch/agreement.hpp"

#include "core/cli/program.hpp"

namespace plumbline {

void agree(HostGroup& group, const std::function<void()>& action) {
  // The exit status as one byte, then the message.
  std::string failure;
  try {
    action();
  } catch (const std::exception&) {
    const Error error = current_error();
    failure = static_cast<char>(error.status()) + std::string(error.what());
  }
  const std::vector<std::string> failures = group.all_gather(failure);
  for (size_t rank = 0; rank < failures.size(); ++rank) {
    if (!failures[rank].empty()) {
      throw AgreedError(static_cast<ExitStatus>(failures[rank].front()),
                        (rank == 0 ? "" : fmt::format("on rank {}: ", rank)) + failures[rank].substr(1));
    }
  }
}

}  // namespace plumbline
