#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/cli/options.hpp"
#include "workload/architecture/model_config.hpp"
#include "workload/job.hpp"
#include "workload/layout/layout_space.hpp"

// The options that the planner's commands and `clusterbench profile` share, so that all mean the same job.
// Each that Megatron-LM has goes by Megatron-LM's name too.

namespace plumbline::inline workload {

/// The most devices, and samples in a batch, that a plan may have.
constexpr int64_t most_devices = 1 << 20;
constexpr int64_t largest_batch = 1 << 20;

/// The options of `pytorch_options`. Those that are absent get the Engine's defaults.
struct EngineRequest {
  std::optional<bool> fp32_weights;
  std::optional<LayerKernels> kernels;
  int64_t loss_chunks = 0;
  bool offloads_weights = false;
  std::optional<bool> defers_reduction;
  ZeroBuckets buckets;
};

struct JobRequest {
  std::optional<Architecture> model;
  std::optional<int64_t> sequence;
  std::optional<int64_t> global_batch;
  std::optional<DataType> precision;
  std::optional<bool> fused_attention;
  std::optional<int64_t> devices;
  std::optional<int64_t> devices_per_node;
  /// The device count of the space is set once the cluster is known.
  LayoutSpace layouts;

  /// By default gradients are 16-bit only in fp16, as in Megatron-LM.
  std::optional<bool> half_gradients;
  bool fp8_weights = false;
  OptimizerPrecision optimizer;
  LossKernel loss = LossKernel::unfused;
  int64_t mtp_layers = 0;
  float routing_imbalance = 1;
  std::optional<Fp8Recipe> fp8_recipe;
  OptimizerKind optimizer_kind = OptimizerKind::adam;
  float optimizer_offload = 0;
  ExpertCapacity capacity;
  /// Its targets are still names, whose meaning depends on the framework.
  FineTuning fine_tuning;
  std::vector<std::string> lora_targets;
  int64_t frozen_layers = 0;
  int64_t document_length = 0;
  EngineRequest engine;
  /// The framework whose configuration gave the job, if one did.
  std::optional<std::string> framework;

  /// The user chose `loss` or `fp8_weights`, so the planner must not.
  bool has_given_loss = false;
  bool has_given_fp8_weights = false;
  /// The switches that were not given keep the framework's defaults, and are not set as an expert would.
  bool keeps_default_switches = false;
};

/// Names the job's precision as --dtype does, which tells nvfp4 from fp8.
std::string_view dtype_name(const Job& job);

/// Turns the value of --model, and the edits of --set, into a model.
using ModelLoader = std::function<Architecture(const std::string&, const std::vector<std::string>&)>;

std::vector<Option> job_options();
JobRequest read_job_request(const Arguments& arguments, const ModelLoader& load = load_model);

/// Applies the options of node-limited routing to the model. Throws InputError.
void read_routing_groups(const Arguments& arguments, Architecture& model);

/// The parts of `job_options` and `read_job_request` that say what is trained, and that set an Engine.
std::vector<Option> fine_tuning_options();
void read_fine_tuning(const Arguments& arguments, JobRequest& request);
std::vector<Option> pytorch_options();
void read_pytorch_options(const Arguments& arguments, JobRequest& request);

/// The parts that give a layout.
std::vector<Option> layout_options();
LayoutSpace read_layout_space(const Arguments& arguments);

}  // namespace plumbline::inline workload
