#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

namespace plumbline {

/// Bits, so that a form can name the kinds that it applies to.
enum FileKind : uint8_t {
  /// JSON that people write.
  settings_file = 1,
  /// JSON that a program wrote, whose values are read as they stand.
  record_file = 2,
  /// JSON that a program wrote, whose keys are read as they stand.
  keyed_file = 4,
  table_file = 8,
  host_file = 16,
  script_file = 32,
  log_file = 64,
  /// YAML, TOML or Python.
  config_file = 128,
};

/// One reader of users' text, with a small file of its kind.
struct Reader {
  std::string name;
  FileKind kind;
  std::string file_name;
  std::string sample;
  /// What the sample says, worked out by hand, as `read` puts it.
  std::string meaning;
  std::function<std::string(const std::filesystem::path&)> read;
};

inline void PrintTo(const Reader& reader, std::ostream* stream) { *stream << reader.name; }

std::vector<Reader> all_readers();

}  // namespace plumbline
