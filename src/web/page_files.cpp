#include "web/page_files.hpp"

#include <initializer_list>
#include <utility>

namespace plumbline::inline web {
namespace {

std::string_view content_type_of(std::string_view name) {
  if (name.ends_with(".js")) {
    return "text/javascript; charset=utf-8";
  }
  if (name.ends_with(".css")) {
    return "text/css; charset=utf-8";
  }
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

std::optional<PageFile> find_page_file(std::string_view name) {
  const std::initializer_list<std::pair<std::string_view, std::string_view>> files{
#include "page_files.inc"
  };
  for (const auto& [own_name, text] : files) {
    if (own_name == name) {
      return PageFile{text, content_type_of(name)};
    }
  }
  return std::nullopt;
}

}  // namespace plumbline::inline web
