#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <random>

#include "frameworks/framework.hpp"
#include "model/cluster.hpp"
#include "support/plain_mixer.hpp"
#include "support/plain_schedule.hpp"
#include "workload/architecture/model_config.hpp"
#include "workload/engine.hpp"

namespace plumbline {

/// Architectures, topologies and frameworks at random, at sizes that GPUs really run.
class RandomProblems {
 public:
  explicit RandomProblems(unsigned seed) : random_(seed) {}

  int64_t one_of(std::initializer_list<int64_t> values) { return values.begin()[random_() % values.size()]; }
  bool one_in(unsigned count) { return random_() % count == 0; }
  template <typename List>
  auto among(const List& list) {
    return list[random_() % list.size()];
  }

  Architecture architecture(int64_t layers) {
    Architecture model{.name = "random",
                       .layers = layers,
                       .hidden = one_of({512, 2048, 6144}),
                       .heads = one_of({8, 16, 48}),
                       .kv_heads = one_of({2, 4, 8}),
                       .head_size = one_of({64, 128}),
                       .mlp_width = one_of({1024, 8192, 24576}),
                       .vocabulary = one_of({8000, 50257, 200'000}),
                       .max_positions = 1 << 16,
                       .norm = one_in(2) ? NormKind::rms : NormKind::layer,
                       .gated_mlp = one_in(2),
                       .rotary = !one_in(4),
                       .qk_norm = one_in(3),
                       .post_norms = one_in(4),
                       .parallel_residual = one_in(6),
                       .mlp_bias = one_in(4),
                       .tied_embeddings = one_in(2),
                       .hidden_dropout = one_in(3) ? 0.1F : 0};
    if (one_in(4)) {
      model.kv_heads = model.heads;
      model.rotary = true;
      model.rotary_size = 32;
      model.latent = {one_of({0, 384}), 256, 64};
    } else if (one_in(2)) {
      model.window = one_of({128, 1024});
      model.window_layers = some_of(layers);
    }
    if (one_in(2)) {
      model.experts = {.layers = some_of(layers),
                       .count = one_of({8, 64}),
                       .top_k = one_of({1, 2, 8}),
                       .width = one_of({256, 2048}),
                       .shared_width = one_of({0, 1024})};
    }
    return model;
  }

  Cluster cluster(int64_t devices) {
    Cluster cluster =
        catalogue_cluster(one_in(4) ? find_catalogue_device("GB200").value() : among(device_catalogue()));
    cluster.devices = devices;
    cluster.devices_per_node = one_of({1, 2, 4, 8});
    cluster.link().devices = cluster.link().devices > 0 ? 2 * cluster.devices_per_node : 0;
    cluster.set_network_rate(cluster.network().bytes_per_second / static_cast<double>(one_of({1, 1, 100})));
    if (one_in(2)) {
      cluster.add_tier(
          {"spine", cluster.largest_unit_devices() * one_of({1, 2}), static_cast<double>(one_of({2, 8}))});
    }
    if (one_in(2)) {
      cluster.margin = {.bytes = int64_t{1} << 30, .routing_imbalance = 1.25F};
      cluster.overhead_bytes = one_in(2) ? std::optional(int64_t{1} << 30) : std::nullopt;
    }
    return cluster;
  }

  /// It has every schedule, and also one that only the tests know.
  Framework framework(bool has_engine = false) {
    std::vector<Framework> all = all_frameworks();
    std::erase_if(all,
                  [&](const Framework& each) { return (each.library->engine != nullptr) != has_engine; });
    Framework framework = among(all);
    framework.schedules = schedules_to_test();
    return framework;
  }

  /// A job for a library with an Engine, with any of its switches.
  Job pytorch_job(int64_t layers, int64_t global_batch, const Framework& framework) {
    while (true) {
      Job job{architecture(layers), one_of({256, 1024, 16384}), global_batch, DataType::bf16, true,
              framework.library};
      JobRequest request;
      request.engine.fp32_weights = one_in(2);
      request.engine.defers_reduction = one_in(4);
      request.engine.kernels = one_in(2) ? LayerKernels::eager : LayerKernels::compiled;
      job.loss = one_in(2) ? LossKernel::chunked : LossKernel::unfused;
      job.optimizer_offload = one_in(5) ? 1 : 0;
      if (one_in(2)) {
        job.fine_tuning = {.lora_rank = 16, .lora_targets = {Projection::output, Projection::down}};
      }
      job.library->engine->set_defaults(request, job);
      if (!find_violation(job)) {
        return job;
      }
    }
  }

  Job job(int64_t layers, int64_t global_batch, const Cluster& cluster, const Framework& framework) {
    Job job{architecture(layers), one_of({256, 1024, 16384}),
            global_batch,         cluster.gpu.value().has_fp8() && one_in(3) ? DataType::fp8 : DataType::bf16,
            !one_in(4),           framework.library};
    job.mtp_layers = job.model.rotary && one_in(5) ? 1 : 0;
    job.routing_imbalance = job.model.has_experts() && one_in(2) ? 1.5F : 1;
    if (job.library == &native_layers && one_in(2)) {
      job.model.other_mixers = {{&plain_mixer(), some_of(layers), {{"width", 48 * one_of({8, 256})}}}};
    }
    return job;
  }

  /// Gives the job layers of unlike kinds: recurrent mixers, and layers that have only one of their parts.
  void make_hybrid(Job& job) {
    Architecture& model = job.model;
    const bool is_mamba = !one_in(3);
    MixerLayers use{&delta_net_mixer(),
                    {},
                    {{"key_heads", 8},
                     {"value_heads", one_of({8, 32})},
                     {"key_size", 128},
                     {"value_size", 128},
                     {"conv_width", 4}}};
    if (is_mamba) {
      use = {&mamba_mixer(),
             {},
             {{"heads", one_of({32, 128})},
              {"head_size", 64},
              {"state_size", 128},
              {"groups", one_of({2, 8})},
              {"conv_width", 4},
              {"chunk", 128}}};
    }
    model.parallel_residual = false;
    model.gated_attention = !is_mamba && !model.has_latent_attention();
    model.experts.latent_size = model.has_experts() ? one_of({0, 256}) : 0;
    for (int64_t layer = 0; layer < model.layers; ++layer) {
      const bool has_experts = std::ranges::binary_search(model.experts.layers, layer);
      const bool has_one_part = is_mamba && layer > 0 && !one_in(4);
      if (has_one_part && (has_experts || one_in(2))) {
        model.layers_without_mixer.push_back(layer);
        continue;
      }
      if (has_one_part) {
        model.layers_without_mlp.push_back(layer);
      }
      if (layer == 0 || !one_in(3)) {
        use.layers.push_back(layer);
      }
    }
    model.other_mixers = {use};
  }

  /// Gives the job a vision tower with images, which may outweigh all of its layers.
  void add_images(Job& job) {
    const Architecture source =
        load_model(among(std::array{"qwen2.5-vl-3b", "qwen3-vl-2b", "gemma-3-4b", "gemma-4-e2b"}));
    VisionTower& tower = job.model.vision = source.vision;
    tower.layers = one_of({2, 6});
    tower.deepstack_layers.assign(tower.deepstack_layers.empty() ? 0 : 1, 1);
    tower.output_width = job.model.hidden;
    tower.images = {one_of({1, 4}), 224, one_of({224, 448})};
    tower.is_frozen = one_in(3);
  }

  /// Gives a job under Megatron-LM's library any of its own settings, and returns a space in which the
  /// switches are left alone, set as an expert would, or fixed.
  LayoutSpace space(Job& job, const Cluster& cluster) {
    LayoutSpace space{.devices = cluster.devices};
    if (job.library->engine != nullptr) {
      space.offer = {.node_devices = cluster.devices_per_node};
      return space;
    }
    if (job.library == &native_layers || one_in(4)) {
      return space;
    }
    space.offer = {one_of({2, 8}), one_in(2) ? Dispatcher::deepep : Dispatcher::hybridep};
    if (job.precision == DataType::fp8) {
      job.fp8_recipe = cluster.gpu.value().has_fp4() && one_in(2)
                           ? Fp8Recipe::nvfp4
                           : static_cast<Fp8Recipe>(one_of({0, 1, 2, 3}));
    }
    job.optimizer_kind = one_in(5) ? OptimizerKind::muon : OptimizerKind::adam;
    if (job.model.has_experts() && one_in(4)) {
      job.capacity = {one_in(2) ? 0.75F : 1.25F, one_in(2)};
    }
    if (one_in(4)) {
      space.overlap_shared_expert = true;
    }
    if (one_in(4)) {
      space.offloaded_modules = {.attn_norm = true, .core_attn = true, .expert_fc1 = true};
    }
    return space;
  }

 private:
  /// All layers, or a random part of them that is never empty.
  std::vector<int64_t> some_of(int64_t layers) {
    const bool takes_all = one_in(3);
    std::vector<int64_t> some;
    for (int64_t layer = 0; layer < layers; ++layer) {
      if (takes_all || one_in(2) || (layer == layers - 1 && some.empty())) {
        some.push_back(layer);
      }
    }
    return some;
  }

  std::mt19937 random_;
};

}  // namespace plumbline
