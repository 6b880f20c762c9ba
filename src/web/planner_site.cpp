#include "web/planner_site.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/cli/program.hpp"
#include "core/units.hpp"
#include "gguf_fit/report/command.hpp"
#include "planner/gpus_command.hpp"
#include "planner/memory/memory.hpp"
#include "planner/models.hpp"
#include "planner/plan/plan_command.hpp"
#include "web/page_files.hpp"
#include "web/plan_views.hpp"
#include "workload/job_document.hpp"

namespace plumbline::inline web {
namespace {

constexpr int64_t most_json_bytes = mebibyte;
constexpr int64_t most_header_bytes = 64 * mebibyte;
constexpr int64_t most_stored_bytes = 256 * mebibyte;
constexpr int64_t most_listed_plans = 100;

/// Searches may take only some of the connections, so that the page and quick answers still get through. The
/// deadline leaves a search time to find its first plan and to write its answer.
RunnerLimits runner_limits(double search_seconds) {
  return {.running = 4, .admitted = 56, .deadline_seconds = 2 * search_seconds + 2};
}

/// Turns an InputError into a response. Of its options, those that the request sets come first.
template <typename Answer>
HttpResponse or_refusal(const RequestOptions* given, const Answer& answer) {
  try {
    return answer();
  } catch (const InputError& error) {
    std::vector<std::string> options = error.options();
    std::ranges::stable_partition(options,
                                  [&](const auto& name) { return given != nullptr && given->has(name); });
    return error_response(HttpStatus::bad_request, error.what(), options);
  }
}

std::string last_part(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// Adds the command line and the warnings to the document that `answer` returns.
template <typename Answer>
HttpResponse job_response(JobInputs& inputs, const Answer& answer) {
  return or_refusal(&inputs.options(), [&] {
    Json document = answer();
    inputs.annotate(document);
    return json_response(document);
  });
}

/// Applies the server's time limit to a copy of the options, so that the command line shown does not have it.
Arguments with_time_limit(RequestOptions options, double most_seconds) {
  const std::optional<double> seconds = options.arguments().seconds("time-limit");
  if (seconds > most_seconds) {
    throw InputError("--time-limit is at most {:g} on this server; start `planner serve` with a higher one",
                     most_seconds)
        .about({"time-limit"});
  }
  if (!seconds) {
    options.prepend("time-limit", {fmt::format("{}", most_seconds)});
  }
  return options.arguments();
}

}  // namespace

PlannerSite::PlannerSite(SiteSettings settings)
    : settings_(std::move(settings)),
      memory_command_(memory_command()),
      search_command_(search_command()),
      predict_command_(predict_command()),
      fit_command_(fit_command()),
      runner_(runner_limits(settings_.search_seconds)),
      headers_(most_stored_bytes) {
  const auto get = [&](const std::string& path, std::function<HttpResponse(HttpRequest&)> answer) {
    routes_[path] = {"GET", std::move(answer)};
  };
  // Making these now also fills the tables that are built on first use, before any process is forked.
  const auto get_fixed = [&](const std::string& path, HttpResponse response) {
    get(path, [fixed = std::move(response)](HttpRequest&) { return fixed; });
  };
  const auto post = [&](const std::string& path, auto member) {
    routes_[path] = {"POST", std::bind_front(member, this), most_json_bytes};
  };
  get_fixed("/", page_file("index.html"));
  get(settings_.guard.page_folder(),
      [this](HttpRequest& request) { return page_file(last_part(request.path)); });
  get_fixed("/api/server", description());
  get_fixed("/api/gpus", json_response(to_document(device_catalogue())));
  get_fixed("/api/models", {.body = list_models().json});
  get("/api/models/", [](HttpRequest& request) {
    return HttpResponse{.body = json_text(Json::parse(builtin_config(last_part(request.path))))};
  });
  post("/api/memory", &PlannerSite::memory);
  post("/api/search", &PlannerSite::search);
  post("/api/predict", &PlannerSite::prediction);
  post("/api/fit", &PlannerSite::fit);
  routes_["/api/gguf"] = {"POST", std::bind_front(&PlannerSite::keep_header, this), most_header_bytes};
}

const PlannerSite::Route* PlannerSite::find_route(const std::string& path) const {
  auto found = routes_.find(path);
  if (const std::string folder = path.substr(0, path.rfind('/') + 1);
      found == routes_.end() && folder != "/") {
    found = routes_.find(folder);
  }
  return found == routes_.end() ? nullptr : &found->second;
}

std::optional<HttpResponse> PlannerSite::refusal(const HttpRequest& request) const {
  if (auto response = settings_.guard.refusal(request)) {
    return response;
  }
  const Route* route = find_route(request.path);
  if (route == nullptr) {
    return error_response(HttpStatus::not_found, "there is no such route; docs/web.md lists them");
  }
  if (request.method != route->method) {
    return error_response(HttpStatus::method_not_allowed, fmt::format("this route takes {}", route->method));
  }
  return std::nullopt;
}

int64_t PlannerSite::most_body_bytes(const HttpRequest& request) const {
  return find_route(request.path)->most_body_bytes;
}

HttpResponse PlannerSite::answer(HttpRequest request) {
  const Route& route = *find_route(request.path);
  return or_refusal(nullptr, [&] { return route.answer(request); });
}

HttpResponse PlannerSite::page_file(const std::string& name) const {
  const std::optional<PageFile> file = find_page_file(name);
  if (!file) {
    return error_response(HttpStatus::not_found, "the page has no such file");
  }
  HttpResponse response{.body = std::string(file->text), .content_type = file->content_type};
  if (name == "index.html") {
    // The links are relative, so that a proxy may serve the page under a path of its own.
    response.body =
        fmt::format(fmt::runtime(file->text), fmt::arg("folder", "." + settings_.guard.page_folder()));
  }
  return response;
}

HttpResponse PlannerSite::description() const {
  Json runs = Json::array();
  for (const Run& run : settings_.profiles.runs) {
    runs.push_back({{"id", run.id},
                    {"program", is_imported(run) ? run.source : run.program},
                    {"device", run.ranks.empty() ? "" : run.ranks.front().device},
                    {"ranks", run.ranks.size()},
                    {"has_model", run.documents.contains(job_document_name)},
                    {"state", run.state},
                    {"notes", run.notes}});
  }
  Json module_names = Json::array();
  for (const RecomputeModuleName& module : recompute_module_names()) {
    module_names.push_back(module.name);
  }
  return json_response({{"version", plumbline_version()},
                        {"profiles", settings_.profiles.files},
                        {"runs", runs},
                        {"frameworks", framework_names()},
                        {"recompute_modules", module_names},
                        {"time_limit_seconds", settings_.search_seconds},
                        {"most_request_bytes", most_json_bytes},
                        {"most_header_bytes", most_header_bytes}});
}

HttpResponse PlannerSite::memory(const HttpRequest& request) const {
  JobInputs inputs(memory_command_, parse_body(request.body), settings_.profiles);
  const Arguments arguments = inputs.options().arguments();
  return job_response(inputs,
                      [&] { return to_document(estimate_memory(read_memory_request(arguments, inputs))); });
}

HttpResponse PlannerSite::search(const HttpRequest& request) {
  JobInputs inputs(search_command_, parse_body(request.body), settings_.profiles);
  const Arguments arguments = with_time_limit(inputs.options(), settings_.search_seconds);
  arguments.integer("top", 1, most_listed_plans);
  return runner_.run(request, [&] {
    return job_response(inputs, [&] { return plan_document(answer_search(arguments, inputs)); });
  });
}

HttpResponse PlannerSite::prediction(const HttpRequest& request) {
  JobInputs inputs(predict_command_, parse_body(request.body), settings_.profiles);
  const Arguments arguments = inputs.options().arguments();
  return runner_.run(request, [&] {
    return job_response(inputs, [&] { return plan_document(answer_prediction(arguments, inputs)); });
  });
}

HttpResponse PlannerSite::keep_header(HttpRequest& request) {
  const std::string name = request.parameter("name");
  return json_response({{"id", headers_.add({name.empty() ? "model.gguf" : name, std::move(request.body)})}});
}

HttpResponse PlannerSite::fit(const HttpRequest& request) {
  return json_response(answer_fit(fit_command_, parse_body(request.body), headers_));
}

}  // namespace plumbline::inline web
