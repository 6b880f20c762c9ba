"""Whole training steps: that they compute the right model, and how well they are predicted."""

import json
from collections.abc import Iterator
from typing import Any

from .report import FAILED, MEASURED, PASSED, SKIPPED, Outcome, outcome_of
from .runner import Run, Runner, program

TINY_MIXTRAL = (
    "--model mixtral-8x7b --set hidden_size=128 --set num_attention_heads=4 --set num_key_value_heads=2 "
    "--set intermediate_size=128 --set vocab_size=512 --layers 4 --seq-length 32 --global-batch-size 4 "
    "--steps 4 --learning-rate 1e-3"
)
TWO_RANK_LAYOUTS = [
    "--tp 2",
    "--pp 2 --vpp 2",
    "--ep 2 --overlap-grad-reduce --overlap-param-gather --ddp-bucket-size 65536",
]
# bf16 rounds to 0.4%, and a loss is a mean over many tokens.
LOSS_TOLERANCE = 0.01
MEMORY_TOLERANCE = 0.02


def answer_of(run: Run) -> dict[str, Any]:
    answer: dict[str, Any] = json.loads(run.stdout)
    return answer


def compared_losses(name: str, run: Run, expected: list[float]) -> Outcome:
    if run.status != 0:
        return outcome_of(name, run)
    difference = max(
        abs(own / other - 1) for own, other in zip(answer_of(run)["losses"], expected, strict=True)
    )
    is_right = difference <= LOSS_TOLERANCE
    note = f"the losses are within {difference:.2%} of one CPU rank's"
    return Outcome(name, PASSED if is_right else FAILED, note, None if is_right else run)


def losses(runner: Runner) -> Iterator[Outcome]:
    def command(device: str, layout: str = "") -> list[str]:
        return [
            program("transformerbench"),
            "--device",
            device,
            "--json",
            *f"{TINY_MIXTRAL} {layout}".split(),
        ]

    reference = runner.run(command("cpu"), 30)
    if reference.status != 0:
        yield outcome_of("training on the CPU", reference)
        return
    expected = answer_of(reference)["losses"]
    yield compared_losses("training on one rank", runner.run(command(runner.device), 40), expected)
    for layout in TWO_RANK_LAYOUTS:
        name = f"training with `{layout}`"
        run = runner.run(runner.on_two_ranks(command(runner.device, layout)), 40)
        if "Duplicate GPU" in run.stdout + run.stderr:
            yield Outcome(name, SKIPPED, "this NCCL takes only one rank for each GPU")
        else:
            yield compared_losses(name, run, expected)


def prediction(runner: Runner) -> Iterator[Outcome]:
    size = "--seq-length 1024 --global-batch-size 16" if runner.on_gpu else "--seq-length 16 --set n_layer=1"
    job = (
        f"--model gpt2 {size}{'' if runner.on_gpu else ' --set vocab_size=512'} --recompute-granularity none"
    )
    choice = ["--device", runner.device, "--output", "trial.h5"]
    for command in (
        [program("clusterbench"), "profile", *job.split(), "--time-limit", "25", *choice],
        [program("planner"), "--profiles", "trial.h5", "--save-plan", "plan.json"],
        [program("transformerbench"), "--plan", "plan.json", "--top", "3", "--json", *choice],
    ):
        run = runner.run(command, 45)
        if run.status != 0:
            yield outcome_of("a plan against its run", run)
            return
    for plan in answer_of(run)["plans"]:
        memory_error = plan["predicted_peak_bytes"] / plan["peak_bytes"] - 1
        is_right = abs(memory_error) <= MEMORY_TOLERANCE and plan["losses"][-1] < plan["losses"][0]
        note = (
            f"{plan['step_seconds'] * 1e3:.4g} ms, predicted {plan['step_error']:+.1%} off, and its memory "
            f"{memory_error:+.2%}; loss {plan['losses'][0]:.2f} to {plan['losses'][-1]:.2f}"
        )
        yield Outcome(f"plan {plan['plan']}: {plan['layout']}", MEASURED if is_right else FAILED, note)


def training(runner: Runner) -> Iterator[Outcome]:
    yield from losses(runner)
    yield from prediction(runner)
