"""The published sizes of the models in transformers_jobs.py, under the planner's names for them."""

from typing import Any

Config = dict[str, Any]


def sizes(
    family: str, layers: int, hidden: int, heads: tuple[int, int], width: int, vocabulary: int
) -> Config:
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "intermediate_size": width,
        "vocab_size": vocabulary,
        "tie_word_embeddings": False,
    }


TIED = {"tie_word_embeddings": True}
CONFIGS: dict[str, Config] = {
    "llama-3.2-1b": sizes("llama", 16, 2048, (32, 8), 8192, 128256) | TIED,
    "llama-3.2-3b": sizes("llama", 28, 3072, (24, 8), 8192, 128256) | TIED,
    "llama-3.1-8b": sizes("llama", 32, 4096, (32, 8), 14336, 128256),
    "llama-3.1-70b": sizes("llama", 80, 8192, (64, 8), 28672, 128256),
    "mistral-7b": sizes("mistral", 32, 4096, (32, 8), 14336, 32000) | {"sliding_window": 4096},
    "qwen2.5-0.5b": sizes("qwen2", 24, 896, (14, 2), 4864, 151936) | TIED,
    "qwen2.5-7b": sizes("qwen2", 28, 3584, (28, 4), 18944, 152064),
    "qwen3-0.6b": sizes("qwen3", 28, 1024, (16, 8), 3072, 151936) | TIED | {"head_dim": 128},
    "qwen3-14b": sizes("qwen3", 40, 5120, (40, 8), 17408, 151936) | {"head_dim": 128},
    "olmo-2-1b": sizes("olmo2", 16, 2048, (16, 16), 8192, 100352),
    "phi-4": sizes("phi3", 40, 5120, (40, 10), 17920, 100352),
    "gemma-2-2b": sizes("gemma2", 26, 2304, (8, 4), 9216, 256000) | TIED | {"head_dim": 256},
    "gemma-3-1b": sizes("gemma3_text", 26, 1152, (4, 1), 6912, 262144) | TIED | {"sliding_window": 512},
    "pythia-1b": sizes("gpt_neox", 16, 2048, (8, 8), 8192, 50304),
    "gpt2-medium": {"model_type": "gpt2", "n_layer": 24, "n_embd": 1024, "n_head": 16},
    "mixtral-8x7b": sizes("mixtral", 32, 4096, (32, 8), 14336, 32000),
    "qwen3-30b-a3b": sizes("qwen3_moe", 48, 2048, (32, 4), 6144, 151936)
    | {"head_dim": 128, "num_experts": 128, "moe_intermediate_size": 768, "norm_topk_prob": True},
    "gpt-oss-20b": sizes("gpt_oss", 24, 2880, (64, 8), 2880, 201088) | {"num_local_experts": 32},
    "deepseek-v3": {"model_type": "deepseek_v3"},
}
