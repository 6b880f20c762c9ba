#include "planner/runs.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/lists.hpp"
#include "core/text.hpp"
#include "profile/store.hpp"

namespace plumbline {

Profile load_runs(const std::vector<std::string>& files, const std::vector<std::string>& ids) {
  Profile all;
  std::vector<std::string> known;
  for (const std::string& file : files) {
    Profile profile = read_profile(file, Samples::leave_out);
    all.warnings.insert(all.warnings.end(), profile.warnings.begin(), profile.warnings.end());
    for (Run& run : profile.runs) {
      if (contains(known, run.id)) {
        continue;
      }
      known.push_back(run.id);
      if (ids.empty() || contains(ids, run.id)) {
        all.runs.push_back(std::move(run));
      }
    }
  }
  for (const std::string& id : ids) {
    if (files.empty()) {
      throw InputError("--run chooses among the runs of a profile; add --profiles FILE.h5");
    }
    if (!contains(known, id)) {
      throw InputError("there is no run '{}' in {}; `planner show` lists the runs", id, join(files, ", "));
    }
  }
  std::stable_sort(all.runs.begin(), all.runs.end(),
                   [](const Run& left, const Run& right) { return left.started < right.started; });
  return all;
}

}  // namespace plumbline
