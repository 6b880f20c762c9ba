// Tells which framework a user's files are for.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/files/files.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "frameworks/megatron/read_job.hpp"
#include "frameworks/torchtitan/read.hpp"
#include "frameworks/transformers/read.hpp"

namespace plumbline::inline frameworks {
namespace {

constexpr int64_t largest_config_bytes = 4 * mebibyte;

/// A recipe is named as FILE.py or FILE.py:FUNCTION.
std::pair<std::string, std::string> file_and_function(const std::string& name) {
  const size_t end = name.rfind(".py:");
  return end == npos ? std::pair(name, std::string())
                     : std::pair(name.substr(0, end + 3), name.substr(end + 4));
}

std::string extension_of(const std::string& name) {
  return lower_case(std::filesystem::path(file_and_function(name).first).extension().string());
}

bool is_trainer_file(const std::string& name) {
  const std::string extension = extension_of(name);
  return extension == ".yaml" || extension == ".yml" || extension == ".json";
}

}  // namespace

NotedJobRequest read_framework_files(const std::vector<std::string>& files, const Arguments& overrides) {
  if (std::ranges::all_of(files, is_trainer_file)) {
    return to_request(read_trainer_files(files), overrides);
  }
  if (files.size() > 1) {
    throw InputError(
        "only the Trainer's, Accelerate's and DeepSpeed's files are read together, and {} is none; give "
        "--config once",
        *std::ranges::find_if_not(files, is_trainer_file))
        .about({"config"});
  }
  const auto [file, function] = file_and_function(files.front());
  const std::string extension = extension_of(file);
  if (extension != ".toml" && extension != ".py") {
    return read_megatron_file(file, overrides);
  }
  const std::string text = read_text_file(file, largest_config_bytes);
  return to_request(extension == ".toml" ? read_titan_toml(text, file, overrides)
                                         : read_titan_recipe(text, file, function, overrides),
                    overrides);
}

}  // namespace plumbline::inline frameworks
