"""What the jobs of torch_memory.py share: fake tensors and ranks, a GPU's kernels, and the tracker."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.testing._internal.distributed.fake_pg import FakeStore

aten = torch.ops.aten


@dataclasses.dataclass
class Peak:
    """The bytes of the tensors on one rank at the worst moment."""

    total: int = 0
    # Activations were made in a forward pass and temporaries in a backward pass. Both include FSDP's buffers.
    split: dict[str, int] = dataclasses.field(default_factory=dict)
    where: str = ""
    # The highest total in each phase of the step.
    phases: dict[str, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Job:
    # The name is also the job's key in the cache.
    name: str
    # The same job as the arguments of `planner memory`.
    arguments: list[str]
    # It runs in a process of its own.
    measure: Callable[[], Peak]


class PassOnly:
    """Replaces the tracker's record of modules, whose cost grows with the square of the layers."""

    @property
    def is_bw(self) -> bool:
        return bool(torch._C._current_graph_task_id() != -1)

    def __getattr__(self, _name: str) -> Callable[..., None]:
        return lambda *_: None

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None: ...


class Tracker(MemTracker):  # type: ignore[misc, unused-ignore]
    """PyTorch's tracker. Set `phase` as the step goes on, and read `peak` at its end."""

    is_paused = False

    @classmethod
    def pause(cls) -> contextlib.AbstractContextManager[Any]:
        return mock.patch.object(cls, "is_paused", True)

    def __init__(self, *state: Any) -> None:
        """`state` is the modules, optimizers and tensors that exist already."""
        super().__init__()
        self._mod_tracker = PassOnly()  # type: ignore[assignment, unused-ignore]
        self.phase = ""
        self.peak = Peak()
        self._operation = ""
        for held in state:
            if isinstance(held, torch.nn.Module):
                # Its hooks only tell gradients from other tensors, and a frozen weight refuses them.
                self._track_module_params_and_buffers(held, install_grad_hooks=False)
            else:
                self.track_external(held)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return args[0].fake_device if hasattr(args[0], "fake_device") else NotImplemented
        if Tracker.is_paused:
            return func(*args, **kwargs or {})
        self._operation = func
        return super().__torch_dispatch__(func, types, args, kwargs)  # type: ignore[no-untyped-call, unused-ignore]

    @contextlib.contextmanager
    def tracking(self) -> Iterator[None]:
        """DTensor finds a shape by running the operation on whole fake tensors, which no rank holds."""
        name = "_propagate_tensor_meta_non_cached"
        propagate = getattr(ShardingPropagator, name)

        def unseen(*arguments: Any) -> Any:
            with self.pause():
                return propagate(*arguments)

        with mock.patch.object(ShardingPropagator, name, unseen), self:
            yield

    def _update_peak_stats(self, _peak_state: Any) -> None:
        now: dict[Any, int] = self._curr_mem_snap.get(torch.device("cpu"), {"Total": 0})
        total = now["Total"]
        self.peak.phases[self.phase] = max(total, self.peak.phases.get(self.phase, 0))
        if total > self.peak.total:
            self.peak.total = total
            self.peak.split = {kind.value.lower(): size for kind, size in now.items() if kind != "Total"}
            self.peak.where = f"{self.phase}, {self._operation}"


def fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """SDPA as on a GPU: FlashAttention, or with a mask or unequal heads the memory-efficient kernel."""
    if torch.is_autocast_enabled("cpu"):
        query, key, value = (x.to(torch.get_autocast_dtype("cpu")) for x in (query, key, value))
    if attn_mask is None and key.shape[-1] == value.shape[-1]:
        flash = aten._scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal, scale=scale)
        return torch.as_tensor(flash[0])
    if enable_gqa and key.shape[1] != query.shape[1]:
        raise NotImplementedError("a GPU would materialise the scores of grouped queries with a mask")
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, query.new_zeros(()), query.new_full((), -torch.inf))
        attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
    efficient = aten._scaled_dot_product_efficient_attention
    return torch.as_tensor(
        efficient(query, key, value, attn_mask, True, dropout_p, is_causal, scale=scale)[0]
    )


def fused_dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """A GPU keeps a mask of bytes, where a CPU keeps one of x's type."""
    return torch.native_dropout(x, p, True)[0] if training and p > 0 else x


class FusedRmsNorm(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """CUDA's kernel keeps its input and one value for each row, where a CPU keeps two fp32 copies."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight, x.new_empty(x.shape[:-1], dtype=torch.float32))
        return torch.empty_like(x, memory_format=torch.contiguous_format)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None]:
        _, weight, _ = context.saved_tensors
        return torch.empty_like(gradients[0]), torch.empty_like(weight) if context.needs_input_grad[
            1
        ] else None


def fused_rms_norm(x: Tensor, _shape: Any, weight: Tensor, _eps: float | None = None) -> Any:
    return FusedRmsNorm.apply(x.contiguous(), weight)  # type: ignore[no-untyped-call, unused-ignore]


def in_fp32_under_autocast(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def widened(*arguments: Any, **options: Any) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            arguments = tuple(
                x.float() if torch.is_tensor(x) and x.is_floating_point() else x for x in arguments
            )
        return function(*arguments, **options)

    return widened


def to_fp32_under_autocast(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def widened(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if torch.is_autocast_enabled("cpu") and x.is_floating_point() and options.get("dtype") is None:
            options["dtype"] = torch.float32
        return function(x, *arguments, **options)

    return widened


@contextlib.contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Replaces the functions for which a CPU has other kernels, or other rules of autocast, than CUDA."""
    functional = torch.nn.functional
    with (
        mock.patch.multiple(
            functional,
            scaled_dot_product_attention=fused_attention,
            dropout=fused_dropout,
            rms_norm=fused_rms_norm,
            layer_norm=in_fp32_under_autocast(functional.layer_norm),
            softmax=to_fp32_under_autocast(functional.softmax),
        ),
        mock.patch.object(torch, "pow", in_fp32_under_autocast(torch.pow)),
        mock.patch.object(Tensor, "sum", to_fp32_under_autocast(Tensor.sum)),
    ):
        yield


def start_fake_ranks(ranks: int, rank: int = 0) -> None:
    """Make any device mesh after this and before `fake_tensors`."""
    torch.distributed.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())


@contextlib.contextmanager
def fake_tensors() -> Iterator[None]:
    """Tensors made in here are on the CPU device, and have no data."""
    with FakeTensorMode(allow_non_fake_inputs=True), as_on_a_gpu():
        yield
