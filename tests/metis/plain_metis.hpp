#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "metis/model/problem.hpp"

namespace plumbline {

/// Metis's formulas, rank by rank and replica by replica, sharing no code with the product.
class PlainMetis {
 public:
  PlainMetis(const MetisProblem& problem, const std::vector<size_t>& order) : problem_(problem) {
    for (const size_t type : order) {
      for (const MetisNode& node : problem.types[type].nodes) {
        nodes_.insert(nodes_.end(), node.gpus, &node);
      }
    }
  }

  /// Nothing unless the plan is well-formed, has a cost and fits.
  std::optional<double> cost(const MetisPlan& plan) {
    is_valid_ = true;
    const int64_t samples = problem_.global_batch_size / plan.batches;
    const auto batches = static_cast<double>(plan.batches);
    double sum = problem_.batch_generator_ms * batches;
    double slowest = 0;
    double update = 0;
    double gradients = 0;
    int64_t first = 0;
    for (size_t index = 0; index < plan.strategies.size() && is_valid_; ++index) {
      const auto [dp, tp] = plan.strategies[index];
      stage_ = {first, dp, tp, plan.layer_partition[index], plan.layer_partition[index + 1]};
      const int64_t mbs = samples / dp;
      require(mbs >= 1 && mbs <= problem_.max_batch_size && tp <= problem_.max_tp);
      const double time = time_if_it_fits(samples);
      sum += time;
      slowest = std::max(slowest, time);
      update =
          std::max(update, problem_.update_ms * real(stage_.end - stage_.begin) / real(tp * problem_.layers));
      gradients = std::max(gradients, gradient_time());
      if (index + 1 < plan.strategies.size()) {
        const double width = stage_.end == problem_.layers - 1 ? real(problem_.vocab_size) / real(tp)
                                                               : real(problem_.hidden_size);
        sum += real(mbs * problem_.sequence_length) * width /
               bandwidth(first, dp * tp + plan.strategies[index + 1].gpus(), 1);
      } else {
        double sync = -1e300;
        for (int64_t rank = first; rank < problem_.gpus; ++rank) {
          sync = std::max(sync, profile(rank, mbs).sync_ms);
        }
        sum += batches * sync;
      }
      first += dp * tp;
    }
    return is_valid_ ? std::optional(sum + (batches - 1) * slowest + update + gradients) : std::nullopt;
  }

 private:
  struct Stage {
    int64_t first, dp, tp, begin, end;
  };

  static double real(int64_t count) { return static_cast<double>(count); }
  void require(bool condition) { is_valid_ = is_valid_ && condition; }

  const MetisProfile& profile(int64_t rank, int64_t batch_size) {
    const auto found = problem_.profiles.find({nodes_[rank]->type, stage_.tp, batch_size});
    require(found != problem_.profiles.end());
    return is_valid_ ? found->second : problem_.profiles.begin()->second;
  }

  double own_layers(const std::vector<double>& figures) const {
    return std::accumulate(figures.begin() + stage_.begin, figures.begin() + stage_.end, 0.0);
  }

  std::vector<int64_t> split(int64_t first, int64_t stride, int64_t samples) {
    std::vector<double> exact;
    for (int64_t replica = 0; replica < stage_.dp; ++replica) {
      const std::vector<double>& times = profile(first + replica * stride, 1).layer_ms;
      exact.push_back(1 / std::accumulate(times.begin(), times.end(), 0.0));
    }
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    std::vector<int64_t> shares;
    for (double& share : exact) {
      share = real(samples) * (share / total);
      shares.push_back(static_cast<int64_t>(share));
      share -= std::floor(share);
    }
    while (std::accumulate(shares.begin(), shares.end(), int64_t{0}) < samples) {
      const auto largest = std::max_element(exact.begin(), exact.end());
      ++shares[largest - exact.begin()];
      *largest = -1;
    }
    return shares;
  }

  double time_if_it_fits(int64_t samples) {
    const auto [first, dp, tp, begin, end] = stage_;
    double time = 0;
    double demand = 0.001;
    if (nodes_[first]->type == nodes_[first + dp * tp - 1]->type) {
      require(samples % dp == 0);
      time = own_layers(profile(first, samples / dp).layer_ms);
      demand += 5 * own_layers(profile(0, samples / dp).layer_memory_mb);
    } else {
      const std::vector<int64_t> timed = split(first, tp, samples);
      const std::vector<int64_t> stored = split(0, problem_.gpus / dp, samples);
      for (int64_t replica = 0; replica < dp; ++replica) {
        double own = 0;
        for (int64_t piece = 1; piece <= samples; piece *= 2) {
          if ((timed[replica] & piece) != 0) {
            require(piece <= problem_.max_batch_size);
            own += own_layers(profile(first + replica * tp, piece).layer_ms);
          }
          demand += (stored[replica] & piece) != 0 ? 5 * own_layers(profile(0, piece).layer_memory_mb) : 0;
        }
        time = std::max(time, own);
      }
    }
    for (int64_t rank = first; rank < first + dp * tp; ++rank) {
      demand -= nodes_[rank]->type_memory_gib * 1024;
    }
    require(demand <= 0);
    return time;
  }

  double bandwidth(int64_t first, int64_t count, int64_t stride) const {
    const bool is_local = nodes_[first] == nodes_[first + (count - 1) * stride];
    double least = 1e300;
    for (int64_t member = 0; member < count; ++member) {
      for (const MetisNode* node : nodes_) {
        if (node->type == nodes_[first + member * stride]->type) {
          least = std::min(least, node->intra_bandwidth);
          if (is_local) {
            break;
          }
        }
      }
    }
    return least * 1024 * 1024;
  }

  double gradient_time() const {
    double bytes = 0;
    for (int64_t layer = stage_.begin; layer < stage_.end; ++layer) {
      bytes += layer == 0                     ? problem_.first_parameter_bytes
               : layer == problem_.layers - 1 ? problem_.last_parameter_bytes
                                              : problem_.middle_parameter_bytes;
    }
    double least = 1e300;
    for (int64_t group = 0; group < stage_.dp; ++group) {
      least = std::min(least, bandwidth(stage_.first + group, stage_.tp, stage_.dp));
    }
    return 2 * real(stage_.dp - 1) / real(stage_.dp * stage_.tp) * bytes / least;
  }

  const MetisProblem& problem_;
  /// By rank.
  std::vector<const MetisNode*> nodes_;
  Stage stage_{};
  bool is_valid_ = true;
};

}  // namespace plumbline
