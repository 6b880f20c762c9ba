#include "metis/report/answer.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace plumbline::inline metis {
namespace {

void rank_homogeneous(const MetisRequest& request, MetisAnswer& answer) {
  const MetisProblem& problem = answer.problem;
  std::vector<EstimatedMetisPlan>& plans = answer.search.plans = rank_uniform_plans(problem);
  plans.resize(std::min(plans.size(), static_cast<size_t>(request.limits.plan_count)));
  answer.search.complete = true;
  if (plans.empty()) {
    answer.why_none = fmt::format(
        "No dp x pp x tp makes {} GPUs with a layer on every stage, a profile of {} with tp up to {}, and dp "
        "x mbs dividing --gbs {}. Change --gbs, or add profiles.",
        problem.gpus, problem.lead.type, problem.max_tp, problem.global_batch_size);
  } else {
    answer.search.lower_bound_ms = plans.front().terms.total();
  }
}

void add_warnings(const MetisRequest& request, MetisAnswer& answer) {
  std::vector<std::string>& warnings = answer.warnings;
  const MetisProblem& given = request.problem;
  if (answer.homogeneous && (given.types.size() > 1 || given.types.front().name != given.lead.type)) {
    warnings.push_back(fmt::format(
        "the homogeneous variant treats every GPU as {}, but the hostfile has other types", given.lead.type));
  }
  if (answer.search.plans.empty()) {
    return;
  }
  const EstimatedMetisPlan& first = answer.search.plans.front();
  const char* subject = answer.searched ? "the winner" : "the plan";
  if (!first.faults.empty()) {
    warnings.push_back(fmt::format("{} is malformed ({}), so its cost is not that of a whole step", subject,
                                   join(first.faults, ", ")));
  }
  if (!first.fits) {
    warnings.push_back(fmt::format("{} does not pass Metis's memory rule", subject));
  }
  for (const std::string& warning : first.warnings) {
    warnings.push_back(fmt::format("{} would not run as estimated: {}", subject, warning));
  }
}

}  // namespace

MetisAnswer answer_metis(const MetisRequest& request) {
  const auto* uniform = request.plan ? std::get_if<UniformMetisPlan>(&*request.plan) : nullptr;
  const bool homogeneous = request.homogeneous || uniform != nullptr;
  MetisAnswer answer{.problem = homogeneous ? as_homogeneous(request.problem) : request.problem,
                     .homogeneous = homogeneous,
                     .searched = !request.plan};
  if (request.plan) {
    answer.search.plans.push_back(
        uniform != nullptr ? estimate_uniform_plan(answer.problem, *uniform)
                           : estimate_metis_plan(answer.problem, std::get<MetisPlan>(*request.plan)));
  } else if (homogeneous) {
    rank_homogeneous(request, answer);
  } else {
    answer.search = search_metis(answer.problem, request.limits);
    if (answer.search.plans.empty()) {
      answer.why_none = why_no_metis_plan(answer.problem);
    }
    if (request.explain) {
      answer.alternatives = answer.search.plans.empty()
                                ? std::vector<std::vector<MetisAlternative>>()
                                : metis_alternatives(answer.problem, answer.search.plans.front().plan);
    }
  }
  add_warnings(request, answer);
  return answer;
}

}  // namespace plumbline::inline metis
