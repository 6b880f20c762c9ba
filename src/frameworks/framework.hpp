#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hardware/topology.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline frameworks {

/// What training software adds to the times of single operations. The defaults add nothing.
struct StepConstants {
  /// The host time to launch one kernel, and the launch time of a collective per process that it waits for.
  double kernel_launch_seconds = 0;
  double collective_launch_seconds = 0;
  /// The time to fetch a micro-batch and wait on the host, paid once per pass through a chunk.
  double pass_seconds = 0;

  /// Each factor is an operation's time during training divided by its time in isolation.
  double gemm_factor = 1;
  double attention_factor = 1;
  double pointwise_factor = 1;
  double optimizer_factor = 1;
  double link_factor = 1;
  double network_factor = 1;

  /// Overlapped communication slows the computation beside it by this fraction of its own time.
  double overlap_loss = 0;
  /// The relative spread of the nodes' speeds. A step waits for the slowest node.
  double node_spread = 0;

  /// The host time that each local expert adds to a grouped GEMM or cast, which launches a kernel for each.
  double expert_launch_seconds = 0;
  /// As `overlap_loss`, for the exchange with the experts, whose kernels take SMs from the computation.
  double exchange_overlap_loss = 0;
};

struct StepConstantName {
  const char* name;
  double StepConstants::* value;
  /// The constant's plausible error, as the logarithm of a factor. Calibration uses it as a prior.
  double doubt;
};

std::span<const StepConstantName> step_constant_names();

/// The constants that benchmarks/fit_constants.cpp fits to each framework's runs.
struct OwnConstants {
  double kernel_launch_us;
  double collective_launch_us;
  double pass_us;
  double gemm;
  double attention;
  double pointwise;
  double optimizer;
  double network;
  double node_spread;
};

/// Adds those that all frameworks share.
StepConstants fitted_constants(const OwnConstants& own);

struct ConfigFormat;
/// Megatron-LM's arguments.
const ConfigFormat& megatron_config();

/// Training software. docs/accuracy.md says where each figure comes from.
struct Framework {
  std::string name;
  /// A recorded run used this framework if its label, in lower case, contains one of these words.
  std::vector<std::string> label_words;
  const LayerLibrary* library = &native_layers;
  /// Plans are written in this form. A framework without one of its own gets Megatron-LM's arguments.
  const ConfigFormat* config = &megatron_config();
  /// The search tries all of these schedules. The first is the default.
  std::vector<const Schedule*> schedules{&one_forward_one_backward()};
  StepConstants constants;

  /// The framework's default overlaps, sharding and dropout. The dropout applies to GPT-style models.
  Overlaps overlaps;
  Sharding sharding = Sharding::optimizer;
  /// The ZeRO stages that the search tries, if its library has an Engine.
  std::vector<Sharding> shardings;
  float dropout = 0;
  /// Overlaps need explicit flags. Our plans pass them, but a recorded run may not have.
  bool overlaps_on_request = false;
  /// Its attention kernels use nothing newer than Ampere's instructions, as FlashAttention-2.
  bool has_ampere_attention = false;
  /// Each TP rank sends only its part of a pipeline transfer, also without sequence parallelism.
  bool splits_transfers = false;
  /// It splits the layers by their weights, counting the head, and not equally.
  bool balances_stages = false;
  /// In a pipeline, its ZeRO-2 puts off the gradient reduction until the last micro-batch, as ZeRO-1 does.
  bool defers_pipeline_reduction = false;
  /// It trains only what Megatron-LM's arguments express, so that is the model to estimate.
  bool is_limited_to_megatron_arguments = false;
  /// Sets those of the job's switches that the request leaves open, as an expert would. It is null if there
  /// are none.
  void (*set_expert_job)(const JobRequest&, const Topology&, const LayoutSpace&, Job&) = nullptr;
  /// Sets the switches that a space with an offer leaves open, as an expert would. It is null if there are
  /// none.
  void (*set_expert_switches)(const Job&, const LayoutSpace&, UniformLayout&) = nullptr;
  /// Names the framework of an earlier release, if the request needs something that only that one has.
  const char* (*older_release_for)(const JobRequest&) = nullptr;

  /// These flags say which estimates have been validated against runs of this framework.
  bool is_fitted = true;
  bool is_memory_validated = true;
  bool is_zero_3_validated = false;
  /// If this is false, its library only stands in for its own, so no answer says that a run fits.
  bool is_memory_modelled = true;
};

// Each function below has its own source file and an entry in `all_frameworks`.
/// Megatron-LM and the software that is built on it.
std::vector<Framework> megatron_frameworks();
/// torchtitan's releases, and NeMo Automodel, which is built like it.
std::vector<Framework> torchtitan_frameworks();
/// Transformers' Trainer, with any sharding or only with FSDP2, and with DeepSpeed.
std::vector<Framework> transformers_frameworks();
Framework deepspeed_framework();
/// Frameworks whose speed is modelled, and whose layers are assumed to be Megatron-LM's.
std::vector<Framework> timed_frameworks();
/// Our own trainer.
Framework native_framework();

const std::vector<Framework>& all_frameworks();
std::vector<std::string> framework_names();

/// Finds a framework by its name, or by a label such as "Megatron-LM 23e00ed + TE 2.11".
std::optional<Framework> find_framework(std::string_view label);
/// The fallback for a framework that is not modelled.
Framework general_framework();
/// Megatron-LM on GPUs, and our own trainer on CPUs.
Framework default_framework(bool is_gpu);
/// Returns the labelled framework, or the default without a label. An unknown one gets the fallback and a
/// note.
Framework resolve_framework(const std::optional<std::string>& label, bool is_gpu,
                            std::vector<std::string>& notes);

/// Returns the release of the framework that has what the request needs, with a note if that is another.
Framework release_for(Framework framework, const JobRequest& request, std::vector<std::string>& notes);

/// Returns the library that runs the framework's layers. On CPUs that is always our own.
const LayerLibrary& library_on(const Framework& framework, bool is_gpu);
/// Finds a library by the name that plan files store, or returns null.
const LayerLibrary* find_library(std::string_view name);

/// Tells the space what the machine offers, and sets the job's own switches unless the request gives them.
/// Does nothing on CPUs, under `--switches default`, or for a framework without such switches.
void offer_switches(const JobRequest& request, const Topology& machine, const Framework& framework, Job& job,
                    LayoutSpace& space);
/// Adds the defaults of the job's library, and under an Engine the framework's sharding.
LayoutSpace with_defaults(const Job& job, const LayoutSpace& space, const Framework& framework);
/// Builds a layout from the given values, the framework's overlaps and the defaults, without validating it.
/// Throws InputError if the requested schedule does not suit the framework or the VPP.
UniformLayout given_layout(const Job& job, const LayoutSpace& space, const Framework& framework);
/// Sets a layout's overlaps and tuning, which follow from its degrees, recompute, VPP and sharding.
void set_switches(const Job& job, const LayoutSpace& space, const Framework& framework,
                  UniformLayout& layout);
/// Returns the schedules to search. Throws InputError if the framework lacks the requested one.
std::vector<const Schedule*> schedules_of(const LayoutSpace& space, const Framework& framework);
/// Throws InputError unless the layout has the schedule that the space names, and the framework has it too.
void check_schedule(const LayoutSpace& space, const Framework& framework, const UniformLayout& layout);

}  // namespace plumbline::inline frameworks
