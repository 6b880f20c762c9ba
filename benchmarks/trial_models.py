"""Small models of four families, for whole training steps on one or two CPU cores."""

from typing import Any

Config = dict[str, Any]


def trial_models() -> dict[str, Config]:
    """Hugging Face configs of 7 to 13 million parameters, with no dropout."""
    llama = {
        "model_type": "llama",
        "num_hidden_layers": 4,
        "hidden_size": 384,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "intermediate_size": 1024,
        "max_position_embeddings": 1024,
        "vocab_size": 2048,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
    }
    return {
        "gpt2": {
            "model_type": "gpt2",
            "n_layer": 4,
            "n_embd": 384,
            "n_head": 6,
            "n_positions": 1024,
            "vocab_size": 4000,
            "embd_pdrop": 0.0,
            "resid_pdrop": 0.0,
            "attn_pdrop": 0.0,
        },
        "llama": llama,
        "qwen3": llama
        | {
            "model_type": "qwen3",
            "num_hidden_layers": 8,
            "hidden_size": 256,
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "head_dim": 64,
            "intermediate_size": 768,
            "vocab_size": 4096,
            "tie_word_embeddings": True,
        },
        "mixtral": llama
        | {
            "model_type": "mixtral",
            "hidden_size": 256,
            "num_attention_heads": 4,
            "intermediate_size": 512,
            "num_local_experts": 8,
            "num_experts_per_tok": 2,
        },
    }
