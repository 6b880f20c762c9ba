#include "collectives/dlrm.hpp"

#include <fmt/core.h>

#include "collectives/collective_case.hpp"
#include "collectives/exchange.hpp"
#include "core/counts.hpp"
#include "core/ranges.hpp"
#include "harness/summary.hpp"
#include "profile/keys.hpp"

namespace plumbline::inline collectives {
namespace {

class DlrmWork : public TimedWork {
 public:
  DlrmWork(const std::vector<DlrmPhase>& phases, const CaseContext& context) : stream_(context.stream) {
    for (const DlrmPhase& phase : phases) {
      steps_.push_back({phase.name, Exchange(phase.traffic, context, static_cast<int>(steps_.size())),
                        context.communicator->create_timer()});
    }
  }

  void run() override {
    for (Step& step : steps_) {
      step.timer->start(stream_);
      step.exchange.run();
      step.timer->stop(stream_);
    }
  }

  bool may_be_batched() const override { return false; }

  std::vector<double> phase_seconds() override {
    return transformed(steps_, [](const Step& step) { return step.timer->elapsed_seconds(); });
  }

  void refill(int64_t round) override {
    for (Step& step : steps_) {
      step.exchange.refill(round);
    }
  }

  std::optional<std::string> find_error() override {
    for (Step& step : steps_) {
      if (const auto error = step.exchange.find_error()) {
        return fmt::format("in {}, {}", step.name, *error);
      }
    }
    return std::nullopt;
  }

  std::string caveat() const override { return steps_.back().exchange.caveat(); }

 private:
  struct Step {
    std::string name;
    Exchange exchange;
    std::unique_ptr<Timer> timer;
  };

  Stream& stream_;
  std::vector<Step> steps_;
};

enum class Way { to_owners, from_owners };

/// Each rank exchanges `per_table` elements with each table's owner. The first ranks own any extra tables.
Traffic table_traffic(DataType type, int64_t per_table, Way way, int64_t tables, int ranks) {
  const auto tables_of = [=](int rank) { return tables / ranks + (rank < tables % ranks ? 1 : 0); };
  const int64_t most_sent =
      checked_product({per_table, way == Way::to_owners ? tables : tables_of(0) * ranks});
  return {{CollectiveKind::all_to_allv, type, most_sent},
          [=](int from, int to) { return per_table * tables_of(way == Way::to_owners ? to : from); }};
}

/// Adds an all_reduce of each layer's weights and biases, in the order of the backward pass.
void add_gradients(std::vector<DlrmPhase>& phases, const std::string& name,
                   const std::vector<int64_t>& widths, DataType type) {
  for (size_t layer = widths.size() - 1; layer > 0; --layer) {
    phases.push_back(
        {fmt::format("dlrm_{}_mlp_{}", name, layer),
         {{CollectiveKind::all_reduce, type, checked_product({widths[layer - 1] + 1, widths[layer]})}}});
  }
}

}  // namespace

std::vector<DlrmPhase> dlrm_phases(const DlrmShape& shape, int ranks) {
  const int64_t samples = shape.samples_per_rank;
  const int64_t indices = checked_product({samples, shape.lookups_per_sample});
  const int64_t pooled = checked_product({samples, shape.embedding_width});
  std::vector<int64_t> top_widths = shape.top_widths;
  top_widths.insert(top_widths.begin(), shape.bottom_widths.back() + shape.tables * (shape.tables + 1) / 2);

  std::vector<DlrmPhase> phases{
      {"dlrm_offsets", table_traffic(DataType::int64, samples, Way::to_owners, shape.tables, ranks)},
      {"dlrm_indices", table_traffic(DataType::int64, indices, Way::to_owners, shape.tables, ranks)},
      {"dlrm_embeddings", table_traffic(shape.type, pooled, Way::from_owners, shape.tables, ranks)}};
  add_gradients(phases, "top", top_widths, shape.type);
  phases.push_back(
      {"dlrm_embedding_gradients", table_traffic(shape.type, pooled, Way::to_owners, shape.tables, ranks)});
  add_gradients(phases, "bottom", shape.bottom_widths, shape.type);
  return phases;
}

Case dlrm_case(const DlrmShape& shape, GroupPlacement group, const std::string& device) {
  const std::vector<DlrmPhase> phases = dlrm_phases(shape, static_cast<int>(group.ranks));
  Case planned{.prepare = [phases](const CaseContext& context) {
    return std::make_unique<DlrmWork>(phases, context);
  }};
  std::vector<Measurement> records;
  for (const DlrmPhase& phase : phases) {
    const Case part = traffic_case(phase.traffic, group, device);
    Measurement& record = records.emplace_back(part.record);
    record.key.variant = record.name;
    mark_as_composite(record, phase.name);
    planned.memory_bytes = checked_sum({planned.memory_bytes, part.memory_bytes});
  }
  planned.record = summed_record("dlrm_batch", records);
  planned.record.key.data_type = records.back().key.data_type;
  planned.record.key.variant.clear();
  planned.summarize = [records](const auto&... results) { return summarize_phases(records, results...); };
  return planned;
}

}  // namespace plumbline::inline collectives
