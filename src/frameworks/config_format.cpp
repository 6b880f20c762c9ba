#include "frameworks/config_format.hpp"

#include <nlohmann/json.hpp>

#include "frameworks/megatron/config_format.hpp"

namespace plumbline::inline frameworks {

const ConfigFormat& unwritten_config() {
  static constexpr ConfigFormat format{
      .translate =
          [](Job&, const Framework& framework, const std::optional<GpuSpec>&, std::vector<std::string>&) {
            return Translation{.obstacle = fmt::format("No configuration is written for {}", framework.name)};
          },
      .find_obstacle = [](const Job&, const UniformLayout&) { return std::optional<std::string>(); }};
  return format;
}

Json config_json(const ConfigFormat& format, const std::optional<Launch>& launch) {
  const bool is_megatrons = &format == &megatron_config();
  Json keys = megatron_json(is_megatrons ? launch : std::nullopt);
  keys["config_files"] = Json::object();
  keys["launch_command"] = nullptr;
  if (launch && !is_megatrons) {
    for (const auto& [name, text] : format.files(*launch)) {
      keys["config_files"][name] = text;
    }
    keys["launch_command"] = format.command(*launch);
  }
  return keys;
}

std::string config_text(const ConfigFormat& format, const std::string& subject, const Launch& launch) {
  if (&format == &megatron_config()) {
    return megatron_text(subject, launch);
  }
  std::string text;
  for (const auto& [name, contents] : format.files(launch)) {
    text += fmt::format("\n{} for {}\n{}", name, subject, contents);
  }
  return text + fmt::format("\nThe command that starts it\n  {}\n", format.command(launch));
}

}  // namespace plumbline::inline frameworks
