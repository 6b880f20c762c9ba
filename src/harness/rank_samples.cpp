#include "harness/rank_samples.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/json/json.hpp"

namespace plumbline {

// The words as JSON, a NUL, and then the samples of the whole and of each phase as they are in memory.
std::string encode(const RankSamples& samples) {
  Json readings = Json::array();
  for (const Reading& reading : samples.readings) {
    readings.push_back(Json::array({reading.name, reading.value, reading.text}));
  }
  std::string bytes = json_text(Json::array(
      {samples.calls_per_sample, samples.stop_reason, samples.error ? Json(*samples.error) : Json(),
       samples.waited_for_cpu, samples.remark, samples.phase_seconds.size(), readings}));
  bytes += '\0';
  const auto append = [&](const std::vector<double>& seconds) {
    bytes.append(reinterpret_cast<const char*>(seconds.data()), seconds.size() * sizeof(double));
  };
  append(samples.seconds);
  std::for_each(samples.phase_seconds.begin(), samples.phase_seconds.end(), append);
  return bytes;
}

RankSamples decode_samples(const std::string& bytes) {
  size_t next = bytes.find('\0') + 1;
  const Json words = Json::parse(bytes.c_str());
  const size_t phases = words[5];
  const size_t series_bytes = (bytes.size() - next) / (1 + phases);
  const auto take = [&] {
    std::vector<double> seconds(series_bytes / sizeof(double));
    std::copy_n(bytes.data() + next, series_bytes, reinterpret_cast<char*>(seconds.data()));
    next += series_bytes;
    return seconds;
  };
  RankSamples samples{
      take(),   words[0],
      words[1], words[2].is_null() ? std::nullopt : std::optional(words[2].get<std::string>()),
      words[3], words[4]};
  std::generate_n(std::back_inserter(samples.phase_seconds), phases, take);
  for (const Json& reading : words[6]) {
    samples.readings.push_back({reading[0], reading[1], reading[2]});
  }
  return samples;
}

}  // namespace plumbline
