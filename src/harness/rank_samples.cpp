#include "harness/rank_samples.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/json/json.hpp"

namespace plumbline::inline harness {

// The message is a JSON header, a NUL, and then the raw doubles of the whole call and of each phase.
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
  std::ranges::for_each(samples.phase_seconds, append);
  return bytes;
}

RankSamples decode_samples(const std::string& bytes) {
  size_t next = bytes.find('\0') + 1;
  const Json header = Json::parse(bytes.c_str());
  const size_t phases = header[5];
  const size_t series_bytes = (bytes.size() - next) / (1 + phases);
  const auto take = [&] {
    std::vector<double> seconds(series_bytes / sizeof(double));
    std::copy_n(bytes.data() + next, series_bytes, reinterpret_cast<char*>(seconds.data()));
    next += series_bytes;
    return seconds;
  };
  RankSamples samples{
      take(),    header[0],
      header[1], header[2].is_null() ? std::nullopt : std::optional(header[2].get<std::string>()),
      header[3], header[4]};
  std::generate_n(std::back_inserter(samples.phase_seconds), phases, take);
  for (const Json& reading : header[6]) {
    samples.readings.push_back({reading[0], reading[1], reading[2]});
  }
  return samples;
}

}  // namespace plumbline::inline harness
