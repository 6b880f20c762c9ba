"""Our kernels beside PyTorch's, on the same device in the same run."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .report import FAILED, MEASURED, NOT_RUN, PASSED, Outcome, outcome_of
from .runner import Run, Runner

# The least ratios on an H100. Both sides may run the same attention kernel, so it is allowed 2% of noise.
GEMM_TARGET = ATTENTION_TARGET = 0.98
ELEMENTWISE_TARGET = 0.8


def rows_of(run: Run) -> list[dict[str, Any]]:
    rows = run.answer()["results"] if run.status == 0 else []
    return [row for row in rows if row.get("median_seconds") and not row["name"].endswith("_total")]


def judged(name: str, note: str, ratio: float, target: float, peer: dict[str, Any]) -> Outcome:
    if "H100" not in peer["device"]:
        return Outcome(name, MEASURED, f"{note}: {ratio:.3f}x")
    return Outcome(name, PASSED if ratio >= target else FAILED, f"{note}: {ratio:.3f}x, target {target}x")


def beside(name: str, row: dict[str, Any], peer: dict[str, Any], target: float) -> Outcome:
    ours = row["median_seconds"]
    note = f"{row['flops'] / ours / 1e12:.4g} TFLOP/s"
    if not peer.get(name):
        return Outcome(name, NOT_RUN, f"{note}, and PyTorch gave no time")
    kernel, theirs = min(peer[name].items(), key=lambda item: item[1])
    note += f"; PyTorch's {kernel} {row['flops'] / theirs / 1e12:.4g}"
    return judged(name, note, theirs / ours, target, peer)


def beside_a_copy(row: dict[str, Any], peer: dict[str, Any]) -> Outcome:
    name = f"{row['name']} {row['pass']}"
    rate = row["bytes"] / row["median_seconds"]
    if not peer:
        return Outcome(name, NOT_RUN, f"{rate / 1e9:.4g} GB/s, and PyTorch gave no time")
    copy = peer["copy_bytes_per_second"]
    return judged(
        name, f"{rate / 1e9:.4g} GB/s; a copy {copy / 1e9:.4g}", rate / copy, ELEMENTWISE_TARGET, peer
    )


def speed(runner: Runner, _: str) -> Iterator[Outcome]:
    side, heads, sequence, batch = (256, 2, 128, 1) if runner.is_small else (8192, 32, 8192, 4)
    layer = f"transformerbench --pass both --hidden_size {128 * heads} --num_attention_heads {heads}"
    layer += f" --seq_length {sequence} --microbatch_size"
    runs = {}
    for name, line in {
        "gemm": f"gemmbench -m {side} -n {side} -k {side} --layout nt",
        "attention": f"{layer} 1 --use_flash --blocks flash_attention --dropout 0",
        "element-wise kernels": f"{layer} {batch} --blocks gelu layer_norm add_bias_dropout adam",
    }.items():
        runs[name] = runner.run(runner.ours(f"{line} --json --output speed.h5"), share=0.2)
        if not rows_of(runs[name]):
            yield (
                outcome_of(name, runs[name])
                if runs[name].status != 0
                else Outcome(name, FAILED, "no time", runs[name])
            )

    script = str(Path(__file__).with_name("peer.py"))
    # A fresh host reads gigabytes of PyTorch from disk first.
    run = runner.run(
        [sys.executable, script, runner.device, str(side), str(heads), str(sequence)], is_ours=False
    )
    peer = json.loads(run.stdout.splitlines()[-1]) if run.status == 0 else {}
    runner.facts["PyTorch"] = f"{peer['version']} on {peer['device']}" if peer else "did not run"
    if not peer:
        yield Outcome("PyTorch", NOT_RUN, run.obstacle or f"exit status {run.status}", run)

    for row in rows_of(runs["gemm"]):
        yield beside("gemm", row, peer, GEMM_TARGET)
    attention = {row["pass"]: row for row in rows_of(runs["attention"])}
    for name in ("forward", "backward") if attention else ():
        if name in attention:
            yield beside(f"attention {name}", attention[name], peer, ATTENTION_TARGET)
        else:
            yield Outcome(f"attention {name}", FAILED, "no time", runs["attention"])
    for row in rows_of(runs["element-wise kernels"]):
        yield beside_a_copy(row, peer)
