#include "collectives/command/request.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/units.hpp"

namespace plumbline::inline collectives {
namespace {

/// The default for -e is large enough to reach the peak bandwidth, and small enough to finish quickly.
int64_t usual_last_bytes(const CommsRequest& request, const Machine& machine) {
  const bool is_gpu = machine.device->info().kind == "gpu";
  if (request.mode == CommsMode::pt2pt || request.mode == CommsMode::matrix) {
    return std::min(is_gpu ? 256 * mebibyte : 4 * mebibyte,
                    machine.usable_memory_bytes / (1 + request.window));
  }
  return std::min(is_gpu ? 8 * gibibyte : 64 * mebibyte, machine.usable_memory_bytes / 4);
}

std::vector<int64_t> sizes_between(int64_t first, int64_t last, const Arguments& arguments,
                                   std::vector<std::string>& warnings) {
  constexpr int64_t most_sizes = 10'000;
  const auto step = has_element_splits(arguments) ? std::nullopt : arguments.size_bytes("i");
  const int64_t factor = arguments.integer("f").value_or(step ? 1 : 2);
  if (factor == 1 && !step) {
    throw InputError("-f 1 never reaches a larger size; use a factor of 2 or more, or give a step with -i");
  }
  if (factor > 1 && step) {
    warnings.emplace_back("-i has no effect when -f is above 1");
  }
  if (factor == 1 && (last - first) / *step >= most_sizes) {
    throw InputError("steps of {} from {} to {} are over {} sizes; use a larger -i", format_bytes(*step),
                     format_bytes(first), format_bytes(last), format_count(most_sizes));
  }
  std::vector<int64_t> sizes{first};
  while (sizes.back() <= (factor > 1 ? last / factor : last - *step)) {
    sizes.push_back(factor > 1 ? sizes.back() * factor : sizes.back() + *step);
  }
  return sizes;
}

/// PARAM and nccl-tests share -b and -e, so this warns unless another option shows that nccl-tests is meant.
void warn_of_old_meaning(const Arguments& arguments, int64_t ranks, CommsRequest& request) {
  const bool differs = std::ranges::any_of(request.kinds, [](CollectiveKind kind) {
    return kind == CollectiveKind::all_gather || kind == CollectiveKind::reduce_scatter;
  });
  if (differs && ranks > 1 && request.format != CommsFormat::nccl_tests && !arguments.has("g")) {
    request.warnings.push_back(
        fmt::format("a size of all_gather or reduce_scatter is the whole buffer, as in nccl-tests; PARAM "
                    "before April 2022 "
                    "meant one rank's part, so multiply its sizes by {}",
                    ranks));
  }
}

}  // namespace

bool has_element_splits(const Arguments& arguments) {
  return arguments.text("i").value_or("").find(',') != std::string::npos;
}

void read_sizes(const Arguments& arguments, const Machine& machine, CommsRequest& request) {
  auto first = arguments.size_bytes("b");
  auto last = arguments.size_bytes("e");
  if (first && last && *first > *last) {
    throw InputError("the first size, -b {}, is above the last, -e {}; swap them", format_bytes(*first),
                     format_bytes(*last));
  }
  if (first || last) {
    const auto group_ranks =
        std::count(request.colours.begin(), request.colours.end(), request.colours.front());
    warn_of_old_meaning(arguments, group_ranks, request);
  } else if (has_element_splits(arguments)) {
    const int64_t elements = std::accumulate(request.weights.begin(), request.weights.end(), int64_t{0});
    first = last = checked_product({elements, element_bytes(request.types.front())});
  }
  const int64_t usual_last = usual_last_bytes(request, machine);
  if (request.mode == CommsMode::matrix && !(first && last)) {
    first = last = first.value_or(last.value_or(usual_last));
  }
  constexpr int64_t usual_first = 8;
  first = first.value_or(std::min(usual_first, last.value_or(usual_first)));
  request.sizes_bytes =
      sizes_between(*first, last.value_or(std::max(*first, usual_last)), arguments, request.warnings);
}

std::vector<Collective> sweep_of(const CommsRequest& request, CollectiveKind kind, int64_t parts,
                                 bool in_place) {
  if (kind == CollectiveKind::barrier) {
    return {{kind, request.types.front()}};
  }
  const bool is_uneven = kind == CollectiveKind::all_to_allv && !request.weights.empty();
  const int64_t multiple = is_divided(kind) && !is_uneven ? parts : 1;
  std::vector<Collective> sweep;
  for (const DataType type : request.types) {
    for (const Reduction reduction : reduces(kind) ? request.reductions : std::vector{Reduction::sum}) {
      int64_t last_elements = 0;
      for (const int64_t size : request.sizes_bytes) {
        const int64_t elements = std::max<int64_t>(size / element_bytes(type) / multiple, 1) * multiple;
        if (elements != std::exchange(last_elements, elements)) {
          sweep.push_back({kind, type, elements, reduction, has_root(kind) ? request.root : 0, in_place});
        }
      }
    }
  }
  return sweep;
}

}  // namespace plumbline::inline collectives
