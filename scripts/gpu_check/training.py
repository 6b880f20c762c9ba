"""Whole training steps, which must compute the model that a CPU rank computes."""

from collections.abc import Iterator

from .report import FAILED, PASSED, SKIPPED, Outcome, outcome_of
from .runner import Runner, program

TINY_MIXTRAL = (
    "--model mixtral-8x7b --set hidden_size=128 --set num_attention_heads=4 --set num_key_value_heads=2 "
    "--set intermediate_size=128 --set vocab_size=512 --layers 4 --seq-length 32 --global-batch-size 4 "
    "--steps 4 --learning-rate 1e-3 --output losses.h5 --json"
)
TWO_RANK_LAYOUTS = [
    "--tp 2",
    "--pp 2 --vpp 2",
    "--ep 2 --overlap-grad-reduce --overlap-param-gather --ddp-bucket-size 65536",
]
# bf16 rounds to 0.4%, and a loss is a mean over many tokens.
LOSS_TOLERANCE = 0.01


def losses(layout: str, runner: Runner, name: str) -> Iterator[Outcome]:
    """On two ranks under that layout, or on one if it is empty."""
    reference = runner.run([program("transformerbench"), "--device", "cpu", *TINY_MIXTRAL.split()], share=0.5)
    if reference.status != 0:
        yield outcome_of(f"{name}: the CPU's losses", reference)
        return
    command = runner.ours(f"transformerbench {TINY_MIXTRAL} {layout}")
    run = runner.run(runner.on_two_ranks(command) if layout else command)
    if "Duplicate GPU" in run.stdout + run.stderr:
        yield Outcome(name, SKIPPED, "this NCCL takes only one rank for each GPU")
    elif run.status != 0:
        yield outcome_of(name, run)
    else:
        pairs = zip(run.answer()["losses"], reference.answer()["losses"], strict=True)
        difference = max(abs(own / other - 1) for own, other in pairs)
        is_right = difference <= LOSS_TOLERANCE
        note = f"the losses are within {difference:.2%} of one CPU rank's"
        yield Outcome(name, PASSED if is_right else FAILED, note, None if is_right else run)
