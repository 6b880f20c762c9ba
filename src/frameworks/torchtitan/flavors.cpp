#include "frameworks/torchtitan/flavors.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "workload/architecture/builtin_models.hpp"
#include "workload/architecture/model_config.hpp"

namespace plumbline::inline frameworks {
namespace {

const std::vector<Flavor>& flavors() {
  constexpr int64_t qwen_context = 40960;
  constexpr int64_t deepseek_context = 16384;
  static const std::vector<Flavor> all{
      {"llama3",
       "debugmodel",
       "llama-3.1-8b",
       {"num_hidden_layers=6", "hidden_size=256", "num_attention_heads=16", "num_key_value_heads=16",
        "head_dim=16", "intermediate_size=768", "vocab_size=2048"}},
      {"llama3", "1B", "llama-3.2-1b"},
      {"llama3", "3B", "llama-3.2-3b"},
      {"llama3", "8B", "llama-3.1-8b"},
      {"llama3", "70B", "llama-3.1-70b"},
      {"llama3", "405B", "llama-3.1-405b"},
      {"qwen3", "0.6B", "qwen3-0.6b", {}, qwen_context},
      {"qwen3", "1.7B", "qwen3-1.7b", {}, qwen_context},
      {"qwen3", "4B", "qwen3-4b", {}, qwen_context},
      {"qwen3", "8B", "qwen3-8b", {}, qwen_context},
      {"qwen3", "14B", "qwen3-14b", {}, qwen_context},
      {"qwen3", "32B", "qwen3-32b", {}, qwen_context},
      {"qwen3", "30B-A3B", "qwen3-30b-a3b", {}, qwen_context},
      {"qwen3", "235B-A22B", "qwen3-235b-a22b", {}, qwen_context},
      {"deepseek_v3",
       "16B",
       "deepseek-v3",
       {"num_hidden_layers=27", "hidden_size=2048", "num_attention_heads=16", "intermediate_size=10944",
        "moe_intermediate_size=1408", "n_routed_experts=64", "n_shared_experts=2", "num_experts_per_tok=6",
        "first_k_dense_replace=1", "q_lora_rank=null", "vocab_size=102400"},
       deepseek_context},
      {"deepseek_v3", "671B", "deepseek-v3", {}, deepseek_context},
      {"gpt_oss", "20b", "gpt-oss-20b"},
      {"gpt_oss", "120b", "gpt-oss-120b"}};
  return all;
}

auto sizes_of(const Architecture& model) {
  return std::tuple(model.layers, model.hidden, model.heads, model.kv_heads, model.head_size,
                    model.vocabulary, model.has_dense_mlp() ? model.mlp_width : 0, model.tied_embeddings,
                    model.qk_norm, model.qkv_bias, model.gated_mlp, model.window_layers, model.latent,
                    model.experts.layers, model.experts.count, model.experts.top_k, model.experts.width,
                    model.experts.shared_width, model.other_mixers);
}

struct TitanSchedule {
  const char* ours;
  const char* theirs;
  bool has_chunks;
};

constexpr auto titan_schedules = std::to_array<TitanSchedule>({{"1f1b", "1F1B", false},
                                                               {"interleaved", "Interleaved1F1B", true},
                                                               {"gpipe", "GPipe", false},
                                                               {"zero-bubble", "InterleavedZeroBubble", true},
                                                               {"zbv", "ZBVZeroBubble", true},
                                                               {"dualpipev", "DualPipeV", true}});

}  // namespace

const Flavor* find_flavor(const std::string& family, const std::string& name) {
  const auto found = std::ranges::find_if(
      flavors(), [&](const Flavor& each) { return each.family == family && each.name == name; });
  return found == flavors().end() ? nullptr : &*found;
}

const Flavor* flavor_of(const Architecture& model) {
  static const std::vector<Architecture> models = [] {
    std::vector<Architecture> loaded;
    for (const Flavor& flavor : flavors()) {
      loaded.push_back(model_of_config(builtin_model(flavor.model).value().config, flavor.model, flavor.model,
                                       flavor.edits));
    }
    return loaded;
  }();
  const auto found = std::ranges::find(models, sizes_of(model), sizes_of);
  return found == models.end() ? nullptr : &flavors()[found - models.begin()];
}

std::string titan_schedule(const UniformLayout& layout) {
  const auto* found = std::ranges::find(titan_schedules, layout.schedule_name(), &TitanSchedule::ours);
  return found == titan_schedules.end() ? "" : found->theirs;
}

std::optional<std::pair<std::string, bool>> schedule_of_titan(const std::string& name) {
  const auto* found = std::ranges::find(titan_schedules, lower_case(name),
                                        [](const TitanSchedule& each) { return lower_case(each.theirs); });
  return found == titan_schedules.end()
             ? std::nullopt
             : std::optional(std::pair<std::string, bool>(found->ours, found->has_chunks));
}

std::vector<std::vector<std::string>> chunk_modules(const Job& job, const UniformLayout& layout,
                                                    const char* head_name) {
  std::vector<std::vector<std::string>> chunks;
  int64_t layer = 0;
  for (const int64_t count : pattern_of(job, layout).layers) {
    std::vector<std::string>& names = chunks.emplace_back();
    for (const int64_t end = layer + count; layer < end; ++layer) {
      names.push_back(fmt::format("layers.{}", layer));
    }
  }
  chunks.front().insert(chunks.front().begin(), "tok_embeddings");
  chunks.back().insert(chunks.back().end(), {"norm", head_name});
  return chunks;
}

}  // namespace plumbline::inline frameworks
