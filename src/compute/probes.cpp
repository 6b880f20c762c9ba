#include "compute/probes.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "compute/kernel_case.hpp"
#include "compute/output_checks.hpp"
#include "core/counts.hpp"
#include "core/units.hpp"
#include "profile/keys.hpp"
#include "profile/results/roofline.hpp"

namespace plumbline::inline compute {
namespace {

/// This much traffic flushes the caches, even though their replacement policy is not strict LRU.
int64_t uncached_bytes(const DeviceInfo& device) { return std::max(4 * device.cache_bytes, 64 * mebibyte); }

class CopyWork : public TimedWork {
 public:
  CopyWork(int64_t bytes, MemoryPool& from, MemoryPool& to, const CaseContext& context)
      : context_(context),
        values_{"the copy", DataType::fp32, bytes / 4},
        source_(from.allocate(bytes)),
        destination_(to.allocate(bytes)) {
    context.device.fill_random(context.stream, source_.data(), operand_fill(values_));
    context.device.fill_bytes(context.stream, destination_.data(), poison_byte, bytes);
  }

  void run() override {
    context_.device.copy(context_.stream, destination_.data(), source_.data(), source_.bytes());
  }
  bool is_recorded_in_batches() const override { return true; }
  std::optional<std::string> find_error() override {
    return find_non_finite(values_, destination_.data(), context_);
  }

 private:
  CaseContext context_;
  Operand values_;
  Buffer source_;
  Buffer destination_;
};

Case copy_probe(int64_t traffic_bytes, const DeviceInfo& device) {
  const KernelFacts facts{
      .operation = copy_probe_name, .shape = {{"bytes", traffic_bytes / 2}}, .bytes = traffic_bytes};
  Case probe{kernel_record(facts, device.name, device.threads), traffic_bytes,
             [=](const CaseContext& context) {
               MemoryPool& memory = context.device.memory();
               return std::make_unique<CopyWork>(traffic_bytes / 2, memory, memory, context);
             }};
  probe.record.check = "finite";
  return probe;
}

/// Flushes the caches by reading, which leaves no dirty lines for the timed work to write back.
class ColdWork : public WrappedWork {
 public:
  ColdWork(std::unique_ptr<TimedWork> work, int64_t bytes, const CaseContext& context)
      : WrappedWork(std::move(work)),
        sweep_(kernel_case(SquareSum{bytes / 4}, context.device.info()).prepare(context)) {}

  bool needs_set_up() const override { return true; }
  void set_up() override {
    work_->set_up();
    sweep_->run();
  }

 private:
  std::unique_ptr<TimedWork> sweep_;
};

}  // namespace

int64_t usual_gemm_size(const DeviceInfo& device) {
  constexpr int64_t size_for_one_thread = 768;
  const auto scaled =
      static_cast<int64_t>(size_for_one_thread * std::sqrt(static_cast<double>(device.threads)));
  return device.kind == "gpu" ? 8192 : scaled / 256 * 256;
}

Case memory_probe(const DeviceInfo& device) { return copy_probe(uncached_bytes(device), device); }

std::vector<Case> host_copy_probes(const DeviceInfo& device) {
  constexpr int64_t bytes = 64 * mebibyte;
  std::vector<Case> probes;
  for (const bool to_device : device.kind == "gpu" ? std::vector{true, false} : std::vector<bool>()) {
    const KernelFacts facts{.operation = to_device ? "host_to_device" : "device_to_host",
                            .shape = {{"bytes", bytes}},
                            .bytes = bytes};
    Case& probe = probes.emplace_back(Case{kernel_record(facts, device.name, device.threads), bytes});
    probe.prepare = [=](const CaseContext& context) {
      MemoryPool& host = context.device.host_memory();
      MemoryPool& own = context.device.memory();
      return std::make_unique<CopyWork>(facts.bytes, to_device ? host : own, to_device ? own : host, context);
    };
    probe.record.family = family::probe;
    probe.record.check = "finite";
  }
  return probes;
}

std::vector<Case> peak_probes(const std::vector<Case>& cases, const DeviceInfo& device) {
  std::set<std::string> types;
  std::set<int64_t> scales;
  for (const Case& planned : cases) {
    const Measurement& record = planned.record;
    if (record.flops > 0) {
      types.insert(record.key.data_type);
    }
    int64_t scale = uncached_bytes(device);
    while (record.key.timing_mode != cold_timing && scale > record.bytes && scale > 64 * kibibyte) {
      scale /= 4;
    }
    scales.insert(scale);
  }
  std::vector<Case> probes = host_copy_probes(device);
  const int64_t size = usual_gemm_size(device);
  for (const std::string& name : types) {
    const DataType type = parse_data_type(name);
    probes.push_back(kernel_case(Gemm{type, gemm_type(type), 1, size, size, size, false, true}, device));
  }
  for (const int64_t scale : scales) {
    probes.push_back(copy_probe(scale, device));
  }
  for (Case& probe : probes) {
    probe.record.family = family::probe;
  }
  return probes;
}

Case with_cold_cache(Case planned, const DeviceInfo& device) {
  const int64_t bytes = uncached_bytes(device);
  planned.record.key.timing_mode = cold_timing;
  planned.memory_bytes = checked_sum({planned.memory_bytes, bytes});
  planned.prepare = [warm = std::move(planned.prepare), bytes](const CaseContext& context) {
    return std::make_unique<ColdWork>(warm(context), bytes, context);
  };
  return planned;
}

}  // namespace plumbline::inline compute
