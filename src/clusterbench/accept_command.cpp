#include "clusterbench/commands.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "acceptance/baseline.hpp"
#include "acceptance/report.hpp"
#include "clusterbench/accept/acceptance_run.hpp"
#include "clusterbench/accept/handshake.hpp"
#include "profile/results/results.hpp"

namespace plumbline::inline clusterbench {
namespace {

void throw_unless_passed(const Run& run) {
  if (run.verdict != outcome::pass) {
    throw Error(run.verdict == outcome::fail ? ExitStatus::answer_is_no : ExitStatus::could_not_finish,
                "the verdict is " + verdict_text(run));
  }
}

BenchmarkPlan plan_outputs(const Arguments& arguments) {
  BenchmarkPlan plan{.judge = throw_unless_passed};
  plan.amend_report = [](const Run& run, Report& report, Json& document) {
    report.text = acceptance_text(run);
    report.csv = to_csv({checks_table(run)});
    add_acceptance_json(run, document);
    document["links"] = json_rows({link_table(run)});
  };
  if (const auto file = arguments.text("junit")) {
    plan.extra_files[*file] = junit_xml;
  }
  return plan;
}

BenchmarkPlan plan_acceptance(const Arguments& arguments, const Machine& machine) {
  const AcceptRequest request = read_accept_request(arguments, machine);
  BenchmarkPlan plan = plan_outputs(arguments);
  plan.documents[sizes_document_name] = sizes_document(request);
  plan.measure = [request](Session& session, const BenchmarkPlan&) { run_acceptance(request, session); };
  return plan;
}

std::optional<StartupFailure> check_reachability(const Arguments& arguments, HostGroup& world,
                                                 double timeout_seconds) {
  // Rank 0 connects to every other, which takes longer in a large job.
  const double usual_seconds = 10 + world.size() / 200.0;
  const std::vector<Finding> failures =
      handshake(world, timeout_seconds > 0 ? std::min(usual_seconds, timeout_seconds / 4) : usual_seconds);
  if (failures.empty()) {
    return std::nullopt;
  }
  return StartupFailure{plan_outputs(arguments), [failures](Run& run) {
                          FindingLog log({"devices", "links", "collectives"});
                          log.add(failures);
                          log.write_to(run);
                        }};
}

}  // namespace

Benchmark accept_command() {
  return {
      .command = {.name = "clusterbench accept",
                  .summary =
                      "Checks every device, node and link of a job, and names the nodes to drain. The exit "
                      "status is 0 for pass, 1 for fail and 3 for incomplete.",
                  .options = accept_options(),
                  .examples = {"srun -N 64 --ntasks-per-node 8 --gpus-per-node 8 clusterbench accept",
                               "srun clusterbench accept --quick --baseline good.h5"}},
      .plan = plan_acceptance,
      .default_timeout_seconds = 120,
      .handshake = check_reachability};
}

}  // namespace plumbline::inline clusterbench
