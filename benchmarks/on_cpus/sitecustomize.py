"""Lets the frameworks that trainer_launch.py starts run on CPU ranks, and says how each wrapped its model.

Python imports this at its start, in the launcher and in every rank. It replaces devices, CUDA kernels and
the dataset, and nothing that a configuration sets.
"""

import dataclasses
import gc
import importlib
import os
from types import SimpleNamespace
from typing import Any


def report_wrapping(trainer: Any, step: str) -> None:
    run_step = getattr(trainer, step)

    def reporting(*arguments: Any, **options: Any) -> Any:
        names = {kind.__name__ for own in set(map(type, gc.get_objects())) for kind in own.__mro__}
        wrappers = names & {"FSDPModule", "DeepSpeedEngine", "DistributedDataParallel"}
        print(f"wrapped in: {', '.join(sorted(wrappers))}.", flush=True)
        return run_step(*arguments, **options)

    setattr(trainer, step, reporting)


def prepare_accelerate() -> None:
    """Accelerate quietly takes DDP for FSDP on CPUs, so it is told that they are GPUs."""
    state = importlib.import_module("accelerate.state")
    if os.environ.get("ACCELERATE_USE_FSDP") == "true":
        importlib.import_module("torch.distributed").init_process_group("gloo")
        state.PartialState._prepare_backend = lambda *_: ("gloo", state.DistributedType.MULTI_GPU)
        state.PartialState.set_device = lambda own: setattr(own, "device", own.default_device)
    if os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true":
        importlib.import_module("deepspeed").init_distributed("gloo")
    report_wrapping(importlib.import_module("transformers").Trainer, "training_step")


def plain_attention(query: Any, key: Any, value: Any, *_: Any, scale: Any = None, **_options: Any) -> Any:
    attend = importlib.import_module("torch.nn.functional").scaled_dot_product_attention
    by_head = (rows.transpose(0, 1) for rows in (query, key, value))
    return attend(*by_head, is_causal=True, scale=scale, enable_gqa=True).transpose(0, 1)


def add_wide_gemms() -> None:
    """Only CUDA multiplies 16-bit matrices into an fp32 result."""
    register = importlib.import_module("torch.library").impl
    register("aten::mm.dtype", "cpu", lambda left, right, kind: left.to(kind) @ right.to(kind))
    register(
        "aten::addmm.dtype_out",
        "cpu",
        lambda base, left, right, kind, *, out, **_: out.copy_(base + left.to(kind) @ right.to(kind)),
    )


def prepare_torchtitan(is_legacy: bool) -> None:
    cpu = importlib.import_module("torch.cpu")
    vars(cpu).update(
        get_device_name=lambda *_: "CPU",
        get_device_properties=lambda *_: SimpleNamespace(total_memory=2**30),
        memory_stats=lambda *_: {},
        reset_peak_memory_stats=lambda *_: None,
        empty_cache=lambda: None,
        device_count=lambda: int(os.environ["WORLD_SIZE"]),
    )
    vars(importlib.import_module("torch._utils"))["_get_available_device_type"] = lambda: "cpu"
    vars(importlib.import_module("torchtitan.distributed.utils"))["set_pg_timeouts"] = lambda *_, **_named: (
        None
    )
    # Gloo has no scaled sum.
    fsdp = importlib.import_module("torch.distributed.fsdp").FSDPModule
    set_factor = fsdp.set_gradient_divide_factor
    fsdp.set_gradient_divide_factor = lambda own, factor: (
        set_factor(own, factor),
        own.set_force_sum_reduction_for_comms(True),
    )
    if is_legacy:
        return report_wrapping(importlib.import_module("torchtitan.train").Trainer, "train_step")
    add_wide_gemms()
    vars(importlib.import_module("torchtitan.models.common.attention.attention"))["_varlen_attn"] = (
        plain_attention
    )
    datasets = importlib.import_module("torchtitan.components.data.text_datasets").DATASETS
    local = dataclasses.replace(datasets["c4"].source, path=os.environ["DATASET"], name=None)
    datasets["c4"] = dataclasses.replace(datasets["c4"], source=local)
    report_wrapping(importlib.import_module("torchtitan.trainer").Trainer, "train_step")


# A rank takes the variable away, or each Python that its libraries start would import them and start another.
framework = os.environ.pop("FRAMEWORK", "") if "RANK" in os.environ else ""
if framework.startswith("torchtitan"):
    prepare_torchtitan(framework == "torchtitan-legacy")
elif framework:
    prepare_accelerate()
