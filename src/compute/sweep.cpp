#include "compute/sweep.hpp"

#include <set>

#include "core/counts.hpp"
#include "core/error.hpp"

namespace plumbline::inline compute {
namespace {

std::vector<int64_t> read_range(const Arguments& arguments, const std::string& name) {
  const std::vector<int64_t> bounds = arguments.integers(name);
  if (bounds.size() != 3) {
    throw InputError("--{} takes three numbers, START STOP STEP, and has {}", name, bounds.size());
  }
  if (bounds[0] >= bounds[1]) {
    throw InputError("--{} {} {} {} is empty, since a range excludes its stop; raise the stop", name,
                     bounds[0], bounds[1], bounds[2]);
  }
  check_sweep_size(static_cast<double>(ceil_div(bounds[1] - bounds[0], bounds[2])));
  std::vector<int64_t> values;
  for (int64_t value = bounds[0]; value < bounds[1]; value += bounds[2]) {
    values.push_back(value);
  }
  return values;
}

}  // namespace

void add_axis_options(std::vector<Option>& options, const std::string& name, const std::string& help,
                      std::vector<std::string> aliases) {
  options.push_back({name, OptionKind::list, "N", help, std::move(aliases)});
  options.push_back({name + "_range", OptionKind::list, "START STOP STEP",
                     "Sweep " + dashed(name) + " over a range, which excludes STOP"});
}

bool has_axis(const Arguments& arguments, const std::string& name) {
  return arguments.has(name) || arguments.has(name + "_range");
}

std::vector<int64_t> read_axis(const Arguments& arguments, const std::string& name,
                               std::vector<int64_t> fallback) {
  const std::string range = name + "_range";
  if (arguments.has(name) && arguments.has(range)) {
    throw InputError("{} and --{} are both given; keep one", dashed(name), range);
  }
  if (arguments.has(range)) {
    return read_range(arguments, range);
  }
  std::vector<int64_t> values = arguments.has(name) ? arguments.integers(name) : std::move(fallback);
  std::set<int64_t> seen;
  std::erase_if(values, [&](int64_t value) { return !seen.insert(value).second; });
  return values;
}

void check_sweep_size(double cases) {
  constexpr double most_cases = 1e6;
  if (cases > most_cases) {
    throw InputError(
        "this sweep has {:.0f} cases, and the limit is a million; use fewer values or larger steps", cases);
  }
}

std::vector<std::vector<int64_t>> combinations(const std::vector<std::vector<int64_t>>& axes) {
  double count = 1;
  for (const auto& axis : axes) {
    count *= static_cast<double>(axis.size());
  }
  check_sweep_size(count);
  std::vector<std::vector<int64_t>> points(static_cast<size_t>(count), std::vector<int64_t>(axes.size()));
  for (size_t index = 0; index < points.size(); ++index) {
    size_t rest = index;
    for (size_t axis = axes.size(); axis-- > 0; rest /= axes[axis].size()) {
      points[index][axis] = axes[axis][rest % axes[axis].size()];
    }
  }
  return points;
}

}  // namespace plumbline::inline compute
