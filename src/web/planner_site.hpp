#pragma once

#include <functional>
#include <map>
#include <string>

#include "web/fit_route.hpp"
#include "web/http/guard.hpp"
#include "web/job_inputs.hpp"
#include "web/search_runner.hpp"

namespace plumbline::inline web {

struct SiteSettings {
  Guard guard;
  ServedProfiles profiles;
  /// The highest --time-limit of a search, and its default.
  double search_seconds = 10;
};

/// The planner's page and routes; docs/web.md describes them.
class PlannerSite : public Site {
 public:
  explicit PlannerSite(SiteSettings settings);
  PlannerSite(const PlannerSite&) = delete;
  PlannerSite& operator=(const PlannerSite&) = delete;

  const SiteSettings& settings() const { return settings_; }

  std::optional<HttpResponse> refusal(const HttpRequest& request) const override;
  int64_t most_body_bytes(const HttpRequest& request) const override;
  HttpResponse answer(HttpRequest request) override;

 private:
  struct Route {
    const char* method;
    std::function<HttpResponse(HttpRequest&)> answer;
    int64_t most_body_bytes = 0;
  };

  const Route* find_route(const std::string& path) const;
  HttpResponse page_file(const std::string& name) const;
  HttpResponse description() const;
  HttpResponse memory(const HttpRequest& request) const;
  HttpResponse search(const HttpRequest& request);
  HttpResponse prediction(const HttpRequest& request);
  HttpResponse keep_header(HttpRequest& request);
  HttpResponse fit(const HttpRequest& request);

  SiteSettings settings_;
  Command memory_command_;
  Command search_command_;
  Command predict_command_;
  Command fit_command_;
  SearchRunner runner_;
  HeaderStore headers_;
  /// A path that ends in a slash, other than the root, matches every name under it.
  std::map<std::string, Route> routes_;
};

}  // namespace plumbline::inline web
