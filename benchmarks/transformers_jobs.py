"""Steps of Transformers' Trainer for torch_memory.py, with the model prepared as Accelerate and PEFT do."""

import contextlib
import dataclasses
import os
import warnings
from types import SimpleNamespace
from typing import Any
from unittest import mock

import accelerate  # type: ignore[import-not-found, import-untyped, unused-ignore]
import peft  # type: ignore[import-not-found, unused-ignore]
import torch
import transformers  # type: ignore[import-not-found, unused-ignore]
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch_tracking import Job, Peak, Tracker, fake_tensors, start_fake_ranks
from transformers.initialization import no_init_weights  # type: ignore[import-not-found, unused-ignore]
from transformers_configs import CONFIGS


@dataclasses.dataclass(frozen=True)
class Run:
    model: str
    sequence: int
    micro_batch: int = 1
    micro_batches: int = 1
    ranks: int = 1
    fsdp: bool = False
    fp32: bool = False
    checkpoints: bool = False
    lora_rank: int = 0
    # PEFT's names, with commas between them.
    targets: str = "all-linear"
    lora_dropout: float = 0
    eager_attention: bool = False
    # Accelerate's `sync_each_batch`.
    syncs_each: bool = False

    def name(self) -> str:
        words = [self.model, f"{self.micro_batches}x{self.micro_batch}x{self.sequence}"]
        words += [f"{'fsdp' if self.fsdp else 'ddp'}{self.ranks}"] * (self.ranks > 1)
        words += (
            ["fp32" if self.fp32 else "bf16"] + ["ckpt"] * self.checkpoints + ["eager"] * self.eager_attention
        )
        words += [f"lora{self.lora_rank}"] * (self.lora_rank > 0) + ["some"] * (self.targets != "all-linear")
        return " ".join(words + ["dropout"] * (self.lora_dropout > 0) + ["sync"] * self.syncs_each)

    def arguments(self) -> list[str]:
        text = f"--framework transformers --model {self.model} --gpu H100-80GB --gpus {self.ranks}"
        text += f" --seq-length {self.sequence} --micro-batch-size {self.micro_batch}"
        text += f" --global-batch-size {self.micro_batch * self.micro_batches * self.ranks}"
        text += f" --zero {3 if self.fsdp else 0} --weights-dtype {'fp32' if self.fp32 else 'bf16'}"
        text += " --recompute-granularity full" * self.checkpoints
        text += " --attention-backend unfused" * self.eager_attention
        if self.lora_rank:
            text += f" --lora-rank {self.lora_rank} --lora-targets {self.targets}"
            text += f" --lora-dropout {self.lora_dropout}"
        text += " --no-defer-grad-reduce" * self.syncs_each
        return text.split()

    def is_mixed(self) -> bool:
        """The Trainer's `bf16`. Without it, weights in bf16 are trained as they are."""
        return self.fp32 or self.lora_rank > 0

    def measure(self) -> Peak:
        warnings.simplefilter("ignore")
        transformers.logging.set_verbosity_error()
        start_fake_ranks(self.ranks)
        mesh = init_device_mesh("cpu", (self.ranks,), mesh_dim_names=("dp_shard",))["dp_shard"]
        # With real positions, Transformers would see that a sample is one document, and make no mask.
        unpacked = mock.patch("transformers.masking_utils.find_packed_sequence_indices", lambda _: None)
        with fake_tensors(), unpacked:
            model = build_model(self)
            if self.fsdp:
                shard(model, mesh, self)
            elif self.is_mixed():
                in_autocast = torch.autocast("cpu", torch.bfloat16)(model.forward)
                model.forward = accelerate.utils.convert_outputs_to_fp32(in_autocast)
            return train(model, self)


def build_model(run: Run) -> Any:
    config = transformers.AutoConfig.for_model(**CONFIGS[run.model], use_cache=False)
    with no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(
            config,
            dtype=torch.float32 if run.fp32 else torch.bfloat16,
            attn_implementation="eager" if run.eager_attention else None,
        )
    model.tie_weights()
    if run.checkpoints:
        model.gradient_checkpointing_enable()
    if run.lora_rank:
        targets = run.targets if run.targets == "all-linear" else run.targets.split(",")
        adapters = peft.LoraConfig(
            r=run.lora_rank, target_modules=targets, lora_dropout=run.lora_dropout, task_type="CAUSAL_LM"
        )
        with mock.patch.object(torch.nn.Module, "_apply", convert_in_place):
            model = peft.get_peft_model(model, adapters)
    return model.train()


def convert_in_place(module: torch.nn.Module, convert: Any, recurse: bool = True) -> torch.nn.Module:
    """Module.to, which cannot swap fake parameters."""
    for parameter in module.parameters(recurse):
        parameter.data = convert(parameter.data)
    return module


def shard(model: Any, mesh: Any, run: Run) -> None:
    """Runs Accelerate's own wrapping, which puts no autocast around the model."""
    mixed = MixedPrecisionPolicy(torch.bfloat16, torch.bfloat16, torch.bfloat16)
    accelerate.PartialState(cpu=True)
    with mock.patch.dict(os.environ, ACCELERATE_USE_FSDP="true"):
        plugin = accelerate.FullyShardedDataParallelPlugin(
            fsdp_version=2,
            auto_wrap_policy="transformer_based_wrap",
            reshard_after_forward=True,
            cpu_ram_efficient_loading=False,
            mixed_precision_policy=mixed if run.is_mixed() else None,
        )
    accelerator = SimpleNamespace(
        state=SimpleNamespace(fsdp_plugin=plugin),
        torch_device_mesh={("dp_shard",): mesh},
        parallelism_config=SimpleNamespace(fsdp_dim_names=["dp_shard"]),
        mixed_precision="bf16" if run.is_mixed() else "no",
        is_main_process=False,
        device=torch.device("cpu"),
    )
    accelerate.utils.fsdp2_prepare_model(accelerator, model)


def accumulating(model: Any, is_last: bool) -> Any:
    """Accelerate's `no_sync`, which the Trainer puts around all but the last micro-batch."""
    if hasattr(model, "set_requires_gradient_sync"):
        model.set_requires_gradient_sync(is_last)
    return model.no_sync() if hasattr(model, "no_sync") and not is_last else contextlib.nullcontext()


def train(model: Any, run: Run) -> Peak:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, fused=True)
    # All that a first step leaves behind is the optimizer's state.
    for parameter in trained:
        parameter.grad = torch.empty_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    tokens = torch.zeros(run.micro_batch, run.sequence, dtype=torch.int64)
    tracker = Tracker(model, optimizer)
    with tracker.tracking():
        if run.ranks > 1 and not run.fsdp:
            model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False, broadcast_buffers=False)
            model.register_comm_hook(None, noop_hook)
        for index in range(run.micro_batches):
            with accumulating(model, run.syncs_each or index + 1 == run.micro_batches):
                tracker.phase = f"forward {index + 1}"
                loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
                tracker.phase = f"backward {index + 1}"
                loss.backward()
        tracker.phase = "update"
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
    return tracker.peak


ATTENTION = "q_proj,k_proj,v_proj,o_proj"
RUNS = [
    Run("llama-3.2-1b", 4096),
    Run("llama-3.2-1b", 2048, 2, fp32=True),
    Run("llama-3.2-1b", 2048, micro_batches=2, fp32=True, checkpoints=True),
    Run("llama-3.2-1b", 2048, 4, lora_rank=16),
    Run("llama-3.2-1b", 1024, 2, ranks=8, fsdp=True, fp32=True),
    Run("llama-3.2-1b", 2048, micro_batches=2, ranks=4, fsdp=True, fp32=True, checkpoints=True),
    Run("llama-3.2-1b", 2048, micro_batches=2, ranks=2),
    Run("llama-3.2-1b", 2048, eager_attention=True),
    Run("llama-3.2-3b", 1024, ranks=8, fp32=True, checkpoints=True),
    Run("llama-3.2-3b", 512, micro_batches=2, ranks=8, fsdp=True, fp32=True, syncs_each=True),
    Run("mixtral-8x7b", 1024, ranks=8, fsdp=True, lora_rank=8, checkpoints=True),
    Run("llama-3.1-8b", 2048, lora_rank=16, checkpoints=True),
    Run("llama-3.1-8b", 8192, ranks=8, fsdp=True, fp32=True, checkpoints=True),
    Run("llama-3.1-70b", 4096, ranks=64, fsdp=True, fp32=True, checkpoints=True),
    Run("mistral-7b", 8192, ranks=16, fsdp=True),
    Run("qwen2.5-0.5b", 2048, 2, ranks=4, lora_rank=64, lora_dropout=0.05),
    Run("qwen2.5-7b", 2048, ranks=4, fsdp=True, lora_rank=8, targets="q_proj,v_proj"),
    Run("qwen3-0.6b", 4096, fp32=True),
    Run("qwen3-14b", 4096, ranks=32, fsdp=True, fp32=True),
    Run("olmo-2-1b", 4096, 2),
    Run("phi-4", 16384, checkpoints=True, lora_rank=32, targets="qkv_proj,o_proj"),
    Run("gemma-2-2b", 2048, eager_attention=True),
    Run("gemma-3-1b", 4096, fp32=True, lora_rank=8, targets=ATTENTION),
    Run("pythia-1b", 2048, 4, fp32=True),
    Run("gpt2-medium", 1024, 8),
    Run("mixtral-8x7b", 4096, ranks=32, fsdp=True, fp32=True, checkpoints=True),
    Run("qwen3-30b-a3b", 4096, ranks=16, fsdp=True),
    Run("qwen3-30b-a3b", 2048, lora_rank=16, targets=ATTENTION),
    Run("gpt-oss-20b", 2048, ranks=8, fsdp=True, eager_attention=True),
    Run("deepseek-v3", 2048, ranks=64, fsdp=True, lora_rank=16, targets="q_b_proj,kv_b_proj,o_proj"),
]


def jobs() -> list[Job]:
    return [Job(run.name(), run.arguments(), run.measure) for run in RUNS]
