"""Steps of torchtitan 0.4 for torch_memory.py, with the model built, sharded and run by its own code."""

import dataclasses
import importlib
import logging
import warnings
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch_tracking import Job, Peak, Tracker, fake_tensors, start_fake_ranks

FLAVORS = {
    "llama-3.2-1b": ("llama3", "1B"),
    "llama-3.1-8b": ("llama3", "8B"),
    "llama-3.1-70b": ("llama3", "70B"),
    "qwen3-1.7b": ("qwen3", "1.7B"),
    "qwen3-14b": ("qwen3", "14B"),
    "qwen3-30b-a3b": ("qwen3", "30B-A3B"),
    "deepseek-v2-lite": ("deepseek_v3", "16B"),
}
LITE_EDITS = [
    *("num_hidden_layers=27", "hidden_size=2048", "num_attention_heads=16"),
    *("intermediate_size=10944", "moe_intermediate_size=1408", "n_routed_experts=64", "n_shared_experts=2"),
    *("num_experts_per_tok=6", "first_k_dense_replace=1", "q_lora_rank=null"),
    "vocab_size=102400",
]
LORA_TARGETS = ["wqkv", "wo", "w13", "w2"]


def titan(module: str) -> Any:
    return importlib.import_module(f"torchtitan.{module}")


@dataclasses.dataclass(frozen=True)
class Run:
    model: str
    sequence: int
    ranks: int
    micro_batch: int = 1
    micro_batches: int = 1
    tp: int = 1
    cp: int = 1
    ep: int = 1
    replicas: int = 1
    reshards: bool = True
    recompute: str = "none"
    loss_chunks: int = 0
    lora_rank: int = 0
    bf16: bool = False

    def dp(self) -> int:
        return self.ranks // self.tp // self.cp

    def name(self) -> str:
        words = ["titan", self.model, f"{self.micro_batches}x{self.micro_batch}x{self.sequence}"]
        words.append(f"on {self.ranks}")
        degrees = {"tp": self.tp, "cp": self.cp, "ep": self.ep, "hsdp": self.replicas}
        counts = degrees | {"chunks": self.loss_chunks, "lora": self.lora_rank}
        words += [f"{name}{count}" for name, count in counts.items() if count > 1]
        words += ["zero2"] * (not self.reshards) + ["bf16"] * self.bf16
        return " ".join(words + [self.recompute] * (self.recompute != "none"))

    def arguments(self) -> list[str]:
        text = f"--framework torchtitan --model {self.model} --gpu H100-80GB --gpus {self.ranks} --no-compile"
        text += f" --seq-length {self.sequence} --micro-batch-size {self.micro_batch}"
        text += f" --global-batch-size {self.micro_batch * self.micro_batches * self.dp()}"
        text += f" --tp {self.tp} --cp {self.cp} --ep {self.ep} --dp-replicate {self.replicas}"
        text += f" --zero {3 if self.reshards else 2} --cp-comm-type a2a"
        text += " --weights-dtype bf16" * self.bf16
        if self.model == "deepseek-v2-lite":
            text = text.replace(self.model, "deepseek-v3") + "".join(f" --set {edit}" for edit in LITE_EDITS)
        text += f" --loss-chunks {self.loss_chunks}" * (self.loss_chunks > 0)
        text += f" --lora-rank {self.lora_rank}" * (self.lora_rank > 0)
        if self.recompute == "mlp":
            return [*text.split(), "--recompute-granularity", "selective", "--recompute-modules", "mlp,moe"]
        return [*text.split(), "--recompute-granularity", self.recompute]

    def measure(self) -> Peak:
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        utils = titan("tools.utils")
        utils.device_type, utils.device_module = "cpu", torch.cpu
        start_fake_ranks(self.ranks)
        parallelism = titan("config.parallelism").ParallelismConfig(
            data_parallel_replicate_degree=self.replicas,
            fsdp_reshard_after_forward="default" if self.reshards else "never",
            tensor_parallel_degree=self.tp,
            context_parallel_degree=self.cp,
            expert_parallel_degree=self.ep,
        )
        topology = titan("distributed.utils").DistributedTopology(self.ranks)
        contexts = titan("distributed.parallelism_context").ParallelismContext
        context = contexts.from_config(parallelism, topology, dump_folder="")
        context.build_mesh()
        config = model_config(self, parallelism)
        with context.activate_spmd(), torch.device("meta"):
            torch.set_default_dtype(torch.bfloat16 if self.bf16 else torch.float32)
            model = config.build()
            torch.set_default_dtype(torch.float32)
        model.parallelize(
            parallelism_context=context,
            training=titan("config").TrainingConfig(),
            parallelism=parallelism,
            activation_remat=remat_policy(self.recompute),
            dump_folder="",
            local_compile_regions=[],
        )
        dispatcher = titan("models.common.moe.token_dispatcher").AllToAllTokenDispatcher
        routed = mock.patch.object(dispatcher, "_sync_token_count_exchange", even_counts(self))
        with fake_tensors(), routed, mock.patch("torch_remat._api._make_placeholder_tensor", placeholder):
            return train(model, self, context, parallelism)


def model_config(run: Run, parallelism: Any) -> Any:
    family, flavor = FLAVORS[run.model]
    build = titan(f"models.{family}").build_model_config
    config = build(flavor, seq_len=run.sequence, parallelism=parallelism)
    transform = titan("config.transform")
    transforms = []
    if run.cp > 1:
        plain = titan("models.common.attention").VarlenInnerAttention
        by_head = titan("models.common.attention.cp_attention").UlyssesVarlenInnerAttention
        transforms.append(transform.ContextParallelTransform(inner_attention_map={plain: by_head}))
    if run.lora_rank:
        transforms.append(transform.LoRATransform(rank=run.lora_rank, target_modules=LORA_TARGETS))
    return transform.transform_model_config_(config, transforms)


def remat_policy(recompute: str) -> Any:
    policies = titan("distributed.activation_remat")
    if recompute == "mlp":
        return policies.ActivationRematConfig(save_regions=["*"], recompute_regions=["feed_forward.*"])
    return policies.FullActivationRematConfig() if recompute == "full" else None


def placeholder(metadata: Any, *_: Any, requires_grad: bool = False, **_options: Any) -> torch.Tensor:
    """A saved region's output when its layer is replayed. It has no data, and no tracker should count it."""
    with Tracker.pause():
        return torch.empty_strided(metadata.shape, metadata.stride, dtype=metadata.dtype).requires_grad_(
            requires_grad
        )


def even_counts(run: Run) -> Any:
    """Fake tensors have no values, so every rank is told that it exchanges an equal share of the rows."""

    def counts(dispatcher: Any, _own: Any, arriving: Any, ep: int) -> tuple[Any, Any, Any]:
        rows = run.micro_batch * run.sequence // run.tp // run.cp * dispatcher.top_k
        with unset_fake_temporarily():
            splits = torch.full((ep,), rows // ep).as_subclass(KnownSplits)
        return arriving.reshape(-1), splits, splits

    return counts


class KnownSplits(torch.Tensor):  # type: ignore[misc, unused-ignore]
    """Its values can be read while tensors are fake."""

    def tolist(self) -> list[int]:
        with unset_fake_temporarily(), torch._C._DisableTorchDispatch():
            return list(self.as_subclass(torch.Tensor).tolist())


def loss_function(model: Any, run: Run) -> Any:
    losses = titan("components.loss")
    plain = losses.CrossEntropyLoss.Config(global_vocab_size=model.config.vocab_size)
    if not run.loss_chunks:
        return plain.build()
    chunked = losses.ChunkedLossWrapper.Config(num_chunks=run.loss_chunks, loss_fn=plain).build()
    chunked.set_lm_head(model.lm_head)
    model._skip_lm_head = True
    return chunked


def train(model: Any, run: Run, context: Any, parallelism: Any) -> Peak:
    with context.activate_spmd(), mock.patch("torch.utils.swap_tensors", take_place):
        model.to_empty(device="cpu")
    if model.enable_weight_tying:
        model.tok_embeddings.weight = model.lm_head.weight
    model.train()
    loss_of = loss_function(model, run)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    moments = [torch.empty_like(parameter.to_local()) for parameter in trained for _ in range(2)]
    tokens = torch.zeros(run.micro_batch * run.sequence, dtype=torch.int64)
    count = torch.ones(())
    tracker = Tracker(model, *moments)
    with tracker.tracking(), context.activate_spmd():
        for index in range(run.micro_batches):
            if run.replicas > 1:
                model.set_requires_all_reduce(index + 1 == run.micro_batches)
            tracker.phase = f"forward {index + 1}"
            inputs, labels, options, *_ = model.preprocess_inputs(
                {name: tokens.clone() for name in ("input", "labels", "positions")},
                parallelism_context=context,
                parallelism=parallelism,
                max_num_documents=16,
                max_context_length=run.sequence,
                global_routing_token_counts=count.reshape(1),
            )
            prediction = model(inputs, **options)
            loss, _ = loss_of(prediction, labels, count)
            del prediction
            tracker.phase = f"backward {index + 1}"
            loss.backward()
    return tracker.peak


def take_place(old: torch.Tensor, new: torch.Tensor) -> None:
    """torch.utils.swap_tensors, which refuses fake tensors for the weak references to them."""
    old.__class__, new.__class__ = new.__class__, old.__class__
    old.__dict__, new.__dict__ = new.__dict__, old.__dict__
    for slot in getattr(type(old), "__slots__", ()):
        setattr(old, slot, getattr(new, slot))
    torch._C._swap_tensor_impl(old, new)


RUNS = [
    Run("llama-3.2-1b", 4096, 1, 2),
    Run("llama-3.2-1b", 2048, 8, loss_chunks=8, micro_batches=2),
    Run("llama-3.2-1b", 4096, 4, 2, recompute="full", loss_chunks=8, lora_rank=16),
    Run("llama-3.1-8b", 8192, 8),
    Run("llama-3.1-8b", 8192, 8, 2, recompute="full", loss_chunks=8),
    Run("llama-3.1-8b", 8192, 64, recompute="mlp", loss_chunks=8),
    Run("llama-3.1-8b", 4096, 32, replicas=4, micro_batches=2, loss_chunks=4),
    Run("llama-3.1-8b", 4096, 16, reshards=False, recompute="full", loss_chunks=8),
    Run("llama-3.1-8b", 8192, 16, 2, tp=4),
    Run("llama-3.1-8b", 32768, 8, cp=4, recompute="full", loss_chunks=8),
    Run("llama-3.1-8b", 2048, 2, lora_rank=16, bf16=True, loss_chunks=8),
    Run("llama-3.1-70b", 8192, 64, 4, tp=8, recompute="full", loss_chunks=8),
    Run("qwen3-1.7b", 4096, 4, 2, bf16=True),
    Run("qwen3-14b", 4096, 16, tp=2, loss_chunks=8, lora_rank=32),
    Run("qwen3-30b-a3b", 4096, 16, ep=8, loss_chunks=8),
    Run("qwen3-30b-a3b", 4096, 8, 2, ep=8, recompute="full", loss_chunks=8),
    Run("qwen3-30b-a3b", 2048, 32, loss_chunks=8, lora_rank=8),
    Run("deepseek-v2-lite", 4096, 8, 2, ep=4, recompute="mlp"),
]


def jobs() -> list[Job]:
    return [Job(run.name(), run.arguments(), run.measure) for run in RUNS]
