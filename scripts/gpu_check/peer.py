"""Usage: peer.py DEVICE SIDE HEADS SEQUENCE. Prints PyTorch's times as JSON, taken as ours are."""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = sys.argv[1]
TYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32


def time_once(work: Callable[[], object]) -> float:
    if DEVICE == "cpu":
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # Holds the stream up while the work is queued, so that no launch is timed.
    torch.cuda._sleep(1_000_000)
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1000


def median_seconds(work: Callable[[], object]) -> float:
    return statistics.median([time_once(work) for _ in range(30)][6:])


def random(*sizes: int) -> torch.Tensor:
    return torch.randn(*sizes, device=DEVICE, dtype=TYPE)


def attention_seconds(kernel: SDPBackend, heads: int, sequence: int) -> tuple[float, float]:
    inputs = [random(1, sequence, heads, 128).transpose(1, 2).requires_grad_() for _ in range(3)]

    def attend() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)

    with sdpa_kernel(kernel):
        output = attend()
        gradient = torch.randn_like(output)
        forward = median_seconds(attend)
        return forward, median_seconds(
            lambda: torch.autograd.grad(output, inputs, gradient, retain_graph=True)
        )


def main() -> None:
    side, heads, sequence = map(int, sys.argv[2:])
    forward, backward = {}, {}
    for kernel in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION):
        name = kernel.name.lower()
        try:
            forward[name], backward[name] = attention_seconds(kernel, heads, sequence)
        except RuntimeError as error:
            print(f"{name}: {error}", file=sys.stderr)
    a, b, c = (random(side, side) for _ in range(3))
    source, destination = (random(8 * side, side) for _ in range(2))
    answer = {
        "version": torch.__version__,
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU",
        "gemm": {"matmul": median_seconds(lambda: torch.matmul(a, b.T, out=c))},
        "attention forward": forward,
        "attention backward": backward,
        "copy_bytes_per_second": 2 * source.nbytes / median_seconds(lambda: destination.copy_(source)),
    }
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
