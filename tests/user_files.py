"""Made-up examples of the files that users bring, under the names that the manual gives them."""

import json
import struct

from apps.conftest import TINY_GPT2

TINY_LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "max_position_embeddings": 32,
    "vocab_size": 200,
}
TINY_MIXTRAL = TINY_LLAMA | {"model_type": "mixtral", "num_hidden_layers": 4, "num_key_value_heads": 2}
TINY_MIXTRAL |= {"num_local_experts": 4, "num_experts_per_tok": 2}

LAUNCH_SCRIPT = """#!/bin/bash
TP=2
torchrun --nnodes 8 --nproc_per_node 8 pretrain_gpt.py \\
  --num-layers 32 --hidden-size 4096 --num-attention-heads 32 --vocab-size 32000 \\
  --seq-length 4096 --max-position-embeddings 4096 --micro-batch-size 1 --global-batch-size 512 \\
  --tensor-model-parallel-size $TP --pipeline-model-parallel-size 2 --sequence-parallel \\
  --bf16 --use-distributed-optimizer
"""
RUN_TABLE = """id,source,sweep,model,gpu,gpus,seq,global_batch,micro_batch,tp,pp,step_seconds
a,ours,tp,llama-3.1-8b,H100,64,8192,512,1,2,1,7.4
b,ours,tp,llama-3.1-8b,H100,64,8192,512,1,4,1,8.5
c,ours,tp,llama-3.1-8b,H100,64,8192,512,1,8,1,10.9
"""
PRODUCTS = "Elapsed time for 4096x4096x4096: 0.001\nThroughput (in TFLOP/s) for 4096x4096x4096: 200.000\n"


def nccl_log(collective):
    """Two nodes of eight, at a busbw of 100 GB/s."""
    reduces = collective == "all_reduce"
    factor = 15 / 16 * (2 if reduces else 1)
    lines = [f"# Collective test starting: {collective}_perf"]
    lines += [
        f"# Rank {rank} Group 0 Pid 9 on n{rank // 8} device {rank % 8} [0x0{rank % 8}] NVIDIA H100 80GB HBM3"
        for rank in range(16)
    ]
    lines.append("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong")
    for size in (2**20, 2**25, 2**30):
        half = f"{size * factor / 1e5:.2f} {100 / factor:.2f} 100.00 0"
        count, operator = (size // 4, "sum") if reduces else (size // 64, "none")
        lines.append(f"{size} {count} float {operator} -1 {half} {half}")
    return "\n".join(lines) + "\n"


def megatron_log():
    settings = {"num_layers": 16, "hidden_size": 2048, "num_attention_heads": 16, "seq_length": 2048}
    settings |= {"max_position_embeddings": 2048, "padded_vocab_size": 32000, "bf16": True}
    settings |= {"micro_batch_size": 2, "global_batch_size": 32, "world_size": 8}
    lines = ["-" * 24 + " arguments " + "-" * 24]
    lines += [f"  {name} {'.' * (48 - len(name))} {value}" for name, value in settings.items()]
    lines += ["-" * 20 + " end of arguments " + "-" * 21]
    lines += [
        f" iteration {step}/ 100 | elapsed time per iteration (ms): 400.0 | global batch size: 32 |"
        for step in range(1, 9)
    ]
    return "\n".join(lines) + "\n"


def metis_files():
    """Eight A100s and eight V100s, and ten layers."""
    nodes = {"a": ("A100", 80, 1), "v": ("V100", 32, 3)}
    files = {"hostfile": "a slots=8\nv slots=8\n"}
    files["clusterfile.json"] = {
        name: {"instance_type": gpu, "memory": memory, "intra_bandwidth": 46, "inter_bandwidth": 10}
        for name, (gpu, memory, _) in nodes.items()
    }
    for gpu, _, slowness in nodes.values():
        for tp, batch in ((1, 1), (1, 2), (2, 1), (2, 2)):
            times = [10.0 * slowness * batch / tp**0.8] * 10
            files[f"profiles/DeviceType.{gpu}_tp{tp}_bs{batch}.json"] = {
                "model": {"parameters": {"parameters_per_layer_bytes": [400 * 2**20] * 10}},
                "execution_time": {
                    "layer_compute_total_ms": times,
                    "forward_backward_time_ms": sum(times) + 1,
                    "optimizer_time_ms": 20,
                    "batch_generator_time_ms": 0.5,
                },
                "execution_memory": {"layer_memory_total_mb": [(4000 + 500 * batch) / tp] * 10},
            }
    return files


def sailor_tables():
    times = ["model,gpu,micro_batch,tp,layer,forward_seconds,backward_seconds,update_seconds"]
    times += [f"toy,T4,1,1,{layer},0.25,0.5,0.1" for layer in range(3)]
    sizes = ["model,tp,layer,parameters,output_elements,saved_elements"]
    sizes += [f"toy,1,{layer},1000000,4096,65536" for layer in range(3)]
    links = ["scope,from_gpu,from_count,to_gpu,to_count,c2,c1,c0,max_bytes_per_second"]
    links += ["inter,T4,1,T4,1,0,0.1,1,2e9"]
    tables = {"times": times, "sizes": sizes, "links": links}
    return {f"sailor/{name}.csv": "\n".join(lines) + "\n" for name, lines in tables.items()}


def gguf_header():
    """Qwen3-30B-A3B's shapes, with the types of llama.cpp's Q4_K_M."""
    f32, q4, q6 = 0, 12, 14

    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    tensors = {"token_embd": (q4, 2048, 151936), "output": (q6, 2048, 151936), "output_norm": (f32, 2048)}
    for block in range(48):
        wider = q6 if block < 6 or block >= 42 or block % 3 == 2 else q4
        parts = {"attn_q": (q4, 2048, 4096), "attn_k": (q4, 2048, 512), "attn_v": (wider, 2048, 512)}
        parts |= {"attn_output": (q4, 4096, 2048), "attn_q_norm": (f32, 128), "attn_k_norm": (f32, 128)}
        parts |= {"attn_norm": (f32, 2048), "ffn_norm": (f32, 2048), "ffn_gate_inp": (f32, 2048, 128)}
        parts |= {"ffn_gate_exps": (q4, 2048, 768, 128), "ffn_up_exps": (q4, 2048, 768, 128)}
        parts |= {"ffn_down_exps": (wider, 768, 2048, 128)}
        tensors |= {f"blk.{block}.{name}": part for name, part in parts.items()}
    sizes = {"block_count": 48, "context_length": 40960, "embedding_length": 2048}
    sizes |= {"feed_forward_length": 6144, "expert_feed_forward_length": 768}
    sizes |= {"expert_count": 128, "expert_used_count": 8}
    heads = {"head_count": 32, "head_count_kv": 4, "key_length": 128, "value_length": 128}
    sizes |= {f"attention.{key}": value for key, value in heads.items()}
    names = {"general.architecture": "qwen3moe", "general.name": "Qwen3-30B-A3B shape"}
    keys = [text(key) + struct.pack("<I", 8) + text(value) for key, value in names.items()]
    keys += [text(f"qwen3moe.{key}") + struct.pack("<II", 4, value) for key, value in sizes.items()]
    table = [
        text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, 0)
        for name, (kind, *shape) in tensors.items()
    ]
    return b"GGUF" + struct.pack("<IQQ", 3, len(table), len(keys)) + b"".join(keys + table)


def write_user_files(folder):
    files = {
        "tiny.json": TINY_GPT2 | {"n_layer": 4},
        "config.json": TINY_LLAMA,
        "experts.json": TINY_MIXTRAL,
        "cluster.json": {"groups": [{"gpu": "H100-80GB", "gpus": 8}, {"gpu": "A100-40GB", "gpus": 16}]},
        "floors.json": {"gemm_flops_per_second": 1e15},
        "train.sh": LAUNCH_SCRIPT,
        "train.log": megatron_log(),
        "runs.csv": RUN_TABLE,
        "all_gather.log": nccl_log("all_gather"),
        "all_reduce.log": nccl_log("all_reduce"),
        "mm.out": PRODUCTS,
        "model.gguf": gguf_header(),
    }
    for name, contents in (files | metis_files() | sailor_tables()).items():
        data = json.dumps(contents) if isinstance(contents, dict) else contents
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
