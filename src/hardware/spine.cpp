// A spine joins the leaves (or pods) of a network. Where it is oversubscribed R:1, a leaf's uplinks carry 1/R
// of what its nodes can send.

#include "core/error.hpp"
#include "hardware/tiers.hpp"

namespace plumbline::inline hardware {
namespace {

std::optional<Tier> read_spine(const Arguments& arguments) {
  const auto leaf_devices = arguments.integer("gpus-per-leaf", 1, 1 << 20);
  const auto ratio = arguments.number("oversubscription", 1, 1000);
  if (leaf_devices.has_value() != ratio.has_value()) {
    throw InputError(
        "--gpus-per-leaf and --oversubscription describe the spine together; give both, or neither")
        .about({"gpus-per-leaf", "oversubscription"});
  }
  return leaf_devices && ratio ? std::optional(Tier{"spine", *leaf_devices, *ratio, "gpus-per-leaf"})
                               : std::nullopt;
}

}  // namespace

TierKind spine() {
  return {
      {{"gpus-per-leaf", OptionKind::value, "N",
        "GPUs that reach each other at the full network rate, under one leaf or in one pod (default: all)"},
       {"oversubscription", OptionKind::value, "RATIO",
        "The spine's oversubscription between those leaves, such as 4 for 4:1"}},
      read_spine};
}

}  // namespace plumbline::inline hardware
