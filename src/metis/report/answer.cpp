#include "metis/report/answer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json/json_fields.hpp"
#include "core/text.hpp"

namespace plumbline {
namespace {

constexpr int64_t largest_count = Arguments::largest_integer;

class PlanReader {
 public:
  PlanReader(const Json& plan, const std::string& source) : plan_(plan), fields_(plan, source) {}

  bool has(const std::string& key) const { return plan_.contains(key) && !fields_.is_null(key); }

  int64_t count(const std::string& key) const {
    const int64_t value = fields_.required_integer(key);
    if (value < 1 || value > largest_count) {
      refuse(key, fmt::format("a whole number from 1 to {}", largest_count));
    }
    return value;
  }

  std::vector<int64_t> counts(const std::string& key, int64_t least) const {
    const std::string expected = fmt::format("a list of whole numbers from {} up", least);
    return counts_in(list(key, expected), least, key, expected);
  }

  std::vector<MetisStrategy> strategies() const {
    const std::string key = "strategies";
    const std::string expected = "a list with one [dp, tp] for each stage";
    std::vector<MetisStrategy> strategies;
    for (const Json& pair : list(key, expected)) {
      if (!pair.is_array() || pair.size() != 2) {
        refuse(key, expected);
      }
      const std::vector<int64_t> degrees = counts_in(pair, 1, key, expected);
      strategies.push_back({degrees[0], degrees[1]});
    }
    const auto gpus = &MetisStrategy::gpus;
    if (has("device_groups") && !std::ranges::equal(counts("device_groups", 1), strategies, {}, {}, gpus)) {
      refuse("device_groups", "each stage's dp x tp");
    }
    return strategies;
  }

  std::vector<size_t> node_sequence(const MetisProblem& problem) const {
    std::vector<size_t> all;
    std::vector<size_t> order;
    for (const std::string& name : fields_.list("node_sequence").value_or(std::vector<std::string>())) {
      order.push_back(std::ranges::find(problem.types, name, &MetisGpuType::name) - problem.types.begin());
    }
    while (all.size() < problem.types.size()) {
      all.push_back(all.size());
    }
    if (!std::ranges::is_permutation(order, all)) {
      refuse("node_sequence",
             fmt::format("a list of the hostfile's types ({}), each once", node_sequence_text(problem, all)));
    }
    return order;
  }

 private:
  [[noreturn]] void refuse(const std::string& key, const std::string& expected) const {
    throw InputError("{}: \"{}\" is {:.60}; make it {}", fields_.source(), key,
                     has(key) ? plan_.at(key).dump(-1, ' ', true) : "missing", expected);
  }

  const Json& list(const std::string& key, const std::string& expected) const {
    if (!has(key) || !plan_.at(key).is_array() || plan_.at(key).empty()) {
      refuse(key, expected);
    }
    return plan_.at(key);
  }

  std::vector<int64_t> counts_in(const Json& items, int64_t least, const std::string& key,
                                 const std::string& expected) const {
    std::vector<int64_t> values;
    for (const Json& item : items) {
      const double value = item.is_number() ? item.get<double>() : -1;
      if (value < static_cast<double>(least) || value > largest_count || value != std::floor(value)) {
        refuse(key, expected);
      }
      values.push_back(static_cast<int64_t>(value));
    }
    return values;
  }

  const Json& plan_;
  JsonFields fields_;
};

/// The file is one plan, or this command's own JSON, of which the first plan is taken.
void estimate_given_plan(const MetisRequest& request, MetisAnswer& answer) {
  const Json document = parse_json(*request.plan_text, request.plan_source);
  const bool lists_plans =
      document.contains("plans") && document["plans"].is_array() && !document["plans"].empty();
  const PlanReader reader(lists_plans ? document["plans"][0] : document, request.plan_source);
  answer.homogeneous = request.homogeneous || reader.has("mbs");
  if (answer.homogeneous) {
    answer.problem = as_homogeneous(request.problem);
    answer.search.plans.push_back(estimate_uniform_plan(
        answer.problem, {reader.count("dp"), reader.count("pp"), reader.count("tp"), reader.count("mbs")}));
    return;
  }
  MetisPlan plan{reader.node_sequence(answer.problem), reader.strategies(), reader.count("batches"),
                 reader.counts("layer_partition", 0)};
  if (reader.has("stages_costed")) {
    plan.stages_costed = reader.count("stages_costed");
  }
  answer.search.plans.push_back(estimate_metis_plan(answer.problem, plan));
}

void rank_homogeneous(const MetisRequest& request, MetisAnswer& answer) {
  const MetisProblem& problem = answer.problem = as_homogeneous(request.problem);
  std::vector<EstimatedMetisPlan>& plans = answer.search.plans = rank_uniform_plans(problem);
  plans.resize(std::min(plans.size(), static_cast<size_t>(request.limits.plan_count)));
  answer.search.complete = true;
  if (plans.empty()) {
    answer.why_none = fmt::format(
        "No dp x pp x tp makes {} GPUs with a layer on every stage, a profile of {} with tp up to {}, and dp "
        "x mbs "
        "dividing --gbs {}. Change --gbs, or add profiles.",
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
        "the homogeneous variant prices every GPU as {}, and the hostfile has others", given.lead.type));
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
    warnings.push_back(fmt::format("{} is not physically sound: {}", subject, warning));
  }
}

}  // namespace

MetisAnswer answer_metis(const MetisRequest& request) {
  MetisAnswer answer{
      .problem = request.problem, .homogeneous = request.homogeneous, .searched = !request.plan_text};
  if (request.plan_text) {
    estimate_given_plan(request, answer);
  } else if (request.homogeneous) {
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

}  // namespace plumbline
