#pragma once

#include <optional>
#include <string_view>

namespace plumbline::inline web {

struct PageFile {
  std::string_view text;
  std::string_view content_type;
};

/// A file of src/web/page, which is compiled in.
std::optional<PageFile> find_page_file(std::string_view name);

}  // namespace plumbline::inline web
