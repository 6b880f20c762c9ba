#pragma once

#include <optional>
#include <string>
#include <vector>

#include "web/http/http.hpp"

namespace plumbline {

/// 128 random bits, in hexadecimal. Throws RunError.
std::string random_name();

/// Who may ask.
struct Guard {
  std::string token;
  /// In lower case, besides those of loopback: the names that a request's Host may have.
  std::vector<std::string> host_names;
  /// Any IP address may be the Host too. Only a name can be pointed at us by a stranger's page.
  bool takes_addresses = false;
  /// Of those names, the ones whose pages may send requests though a proxy has changed the Host.
  std::vector<std::string> proxy_names;

  /// The folder of the page's scripts and styles. It holds the token, since an import cannot add one.
  std::string page_folder() const { return "/page/" + token + "/"; }

  std::optional<HttpResponse> refusal(const HttpRequest& request) const;
};

bool is_loopback(const std::string& host_name);

}  // namespace plumbline
