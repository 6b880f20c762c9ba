#include "collectives/collective_case.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "collectives/exchange.hpp"
#include "collectives/point_to_point.hpp"
#include "core/counts.hpp"
#include "profile/keys.hpp"

namespace plumbline {
namespace {

class CollectiveWork : public TimedWork {
 public:
  CollectiveWork(const Traffic& traffic, const CaseContext& context)
      : exchange_(traffic, context),
        // Elsewhere a rank can finish without hearing from the others, and run ahead of them.
        waits_for_all_(!has_root(traffic.collective.kind)) {}

  void run() override { exchange_.run(); }
  bool may_be_batched() const override { return waits_for_all_; }
  void refill(int64_t round) override { exchange_.fill(round); }
  std::optional<std::string> find_error() override { return exchange_.find_error(); }
  std::string caveat() const override { return exchange_.caveat(); }
  std::vector<const Buffer*> buffers() const override { return exchange_.buffers(); }

 private:
  Exchange exchange_;
  bool waits_for_all_;
};

CaseContext on_second_communicator(CaseContext context) {
  if (context.second_communicator != nullptr) {
    context.communicator = context.second_communicator;
  }
  return context;
}

class PairWork : public TimedWork {
 public:
  PairWork(const Traffic& first, const Traffic& second, const CaseContext& context)
      : stream_(context.stream),
        first_(first, context),
        second_(second, on_second_communicator(context), 1),
        take_turns_(context.second_communicator != nullptr &&
                    !context.second_communicator->runs_beside_others()) {}

  void run() override {
    const auto first = first_.start();
    const auto second = second_.start();
    first->join(stream_);
    second->join(stream_);
  }

  bool may_be_batched() const override { return false; }

  void refill(int64_t round) override {
    first_.fill(round);
    second_.fill(round);
  }

  std::optional<std::string> find_error() override {
    const auto error = first_.find_error();
    return error ? error : second_.find_error();
  }

  std::string caveat() const override {
    if (take_turns_) {
      return "the two ran in turn; at once, they need NCCL 2.26 and NCCL_LAUNCH_ORDER_IMPLICIT=1";
    }
    return first_.caveat().empty() ? second_.caveat() : first_.caveat();
  }

 private:
  Stream& stream_;
  Exchange first_;
  Exchange second_;
  bool take_turns_;
};

}  // namespace

Case collective_case(const Collective& collective, GroupPlacement group, const std::string& device) {
  return collective.kind == CollectiveKind::pt2pt
             ? link_case({.test = LinkTest::ping_pong, .message = collective}, group, device)
             : traffic_case({collective}, group, device);
}

Case traffic_case(const Traffic& traffic, GroupPlacement group, const std::string& device) {
  const Collective& collective = traffic.collective;
  Case planned{
      collective_record(collective, device, group),
      traffic_memory_bytes(traffic, static_cast<int>(group.ranks)),
      [traffic](const CaseContext& context) { return std::make_unique<CollectiveWork>(traffic, context); }};
  planned.record.key.variant = variant_of(collective);
  planned.record.check = collective.kind == CollectiveKind::barrier ? "none" : "exact";
  if (collective.kind == CollectiveKind::incast) {
    planned.record.bytes = checked_product({collective.size_bytes(), std::max<int64_t>(group.ranks - 1, 1)});
  }
  if (traffic.part_elements) {
    planned.record.family = family::composite;
    add_to_variant(planned.record, "uneven");
  }
  return planned;
}

Case pair_case(const Traffic& first, const Traffic& second, bool on_two_communicators, GroupPlacement group,
               const std::string& device) {
  Case planned = traffic_case(first, group, device);
  const Case other = traffic_case(second, group, device);
  Measurement& record = planned.record;
  const double bus_bytes = record.bus_factor * static_cast<double>(record.bytes) +
                           other.record.bus_factor * static_cast<double>(other.record.bytes);
  record.bytes = checked_sum({record.bytes, other.record.bytes});
  record.bus_factor = record.bytes > 0 ? bus_bytes / static_cast<double>(record.bytes) : 0;
  record.key.shape = fmt::format("bytes={}", record.bytes);
  record.key.variant = record.key.variant.empty() ? other.record.key.variant : record.key.variant;
  record.check = record.bytes > 0 ? "exact" : "none";
  mark_as_composite(record, record.name + "+" + other.record.name);
  add_to_variant(record, on_two_communicators ? "two_communicators" : "");
  planned.memory_bytes = checked_sum({planned.memory_bytes, other.memory_bytes});
  planned.needs_second_communicator = on_two_communicators;
  planned.prepare = [first, second](const CaseContext& context) {
    return std::make_unique<PairWork>(first, second, context);
  };
  return planned;
}

void mark_as_composite(Measurement& record, const std::string& name) {
  record.family = family::composite;
  record.name = name;
  record.key.operation = name;
}

void add_to_variant(Measurement& record, const std::string& word) {
  record.key.variant += (record.key.variant.empty() || word.empty() ? "" : " ") + word;
}

}  // namespace plumbline
