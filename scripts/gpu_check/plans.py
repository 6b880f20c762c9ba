"""The main job: profile a model, plan it, and train the plan beside its estimate."""

from collections.abc import Iterator
from typing import Any

from .report import FAILED, MEASURED, PASSED, Outcome, outcome_of
from .runner import Run, Runner

MEMORY_TOLERANCE = 0.02
# These limits suit a step of large kernels, nearly all measured on the same GPU a minute before.
STEP_TOLERANCE = 0.1
# Recompute would hide the activations' memory, and context parallelism cannot be run.
PLAIN_LAYOUTS = "--recompute-granularity none --cp 1"
SMALL_LLAMA = (
    "--set hidden_size=64 --set num_attention_heads=4 --set num_key_value_heads=2 --set head_dim=16 "
    "--set intermediate_size=128 --set vocab_size=256 --set num_hidden_layers=2 --seq-length 16 "
    "--global-batch-size 2"
)
SMALL_GPT2 = (
    "--set n_layer=1 --set n_embd=64 --set n_head=4 --set vocab_size=256 "
    "--seq-length 16 --global-batch-size 2"
)


def profile_outcome(name: str, run: Run) -> Outcome:
    if run.status != 0:
        return outcome_of(name, run)
    answer = run.answer()
    rows = answer["results"]
    missed = [
        f"{row['name']} {row['shape']}: {row['status']}, {row['remark']}"
        for row in rows
        if row["status"] != "ok"
    ]
    note = f"layers: {answer['layers']}; {len(rows) - len(missed)} of {len(rows)} rows have a time"
    note += f"; {run.seconds:.0f} s"
    # Work that is too large is estimated, but a model's kernels must all be supported.
    is_right = all(row["status"] in ("ok", "skipped") for row in rows)
    return Outcome(name, PASSED if is_right else FAILED, note, detail="\n".join(missed))


def clock_outcome(name: str, state: dict[str, Any]) -> Outcome:
    rate = state["sustained_flops_per_second"]
    note = (
        f"{rate / 1e12:.4g} TFLOP/s, {'settled' if state['settled'] else 'not settled'} after "
        f"{state['settling_seconds']:.1f} s; {state['brief_flops_per_second'] / rate:.3f}x that at its "
        f"fastest, and at most {state['highest_load_flops_per_second'] / rate:.3f}x before a row"
    )
    for key, scale, unit in (("sm_clock_hertz", 1e6, "MHz"), ("power_watts", 1, "W")):
        note += f"; {state[key] / scale:.0f} {unit}" if key in state else ""
    return Outcome(name, MEASURED, note)


def trial_outcome(name: str, plan: dict[str, Any], is_time_judged: bool, detail: str) -> Outcome:
    name = f"{name}, plan {plan['plan']}: {plan['layout']}"
    if not plan.get("step_seconds"):
        return Outcome(name, FAILED, "it was not trained", detail=detail)
    memory_error = plan["predicted_peak_bytes"] / plan["peak_bytes"] - 1
    is_right = abs(memory_error) <= MEMORY_TOLERANCE and plan["losses"][-1] < plan["losses"][0]
    note = (
        f"{plan['step_seconds'] * 1e3:.4g} ms, estimated {plan['step_error']:+.1%} off; "
        f"{plan['peak_bytes'] / 2**30:.3g} GiB, estimated {memory_error:+.2%} off; "
        f"loss {plan['losses'][0]:.2f} to {plan['losses'][-1]:.2f}"
    )
    if not is_right or (is_time_judged and abs(plan["step_error"]) > STEP_TOLERANCE):
        return Outcome(name, FAILED, note, detail=detail)
    return Outcome(name, PASSED if is_time_judged else MEASURED, note, detail=detail)


def main_job(
    runner: Runner, name: str, job: str, most_seconds: float, plans: int, is_time_judged: bool
) -> Iterator[Outcome]:
    seconds = max(min(most_seconds, 0.5 * runner.step_seconds_left()), 1)
    profile = runner.run(
        runner.ours(
            f"clusterbench profile --model {name} {job} {PLAIN_LAYOUTS} --cut-to-fit "
            f"--time-limit {seconds:.0f} --output {name}.h5 --json"
        ),
        share=0.7,
    )
    yield profile_outcome(f"{name}: profile", profile)
    for state in profile.answer().get("sustained", []) if profile.status == 0 else []:
        yield clock_outcome(f"{name}: sustained clock", state)

    # A profile that failed or was stopped still holds its finished rows, and the planner estimates the rest.
    plan = runner.run(
        runner.ours(f"planner --profiles {name}.h5 {PLAIN_LAYOUTS} --save-plan {name}-plan.json")
    )
    yield outcome_of(f"{name}: plan", plan, detail=plan.stdout if plan.status == 0 else "")
    if plan.status != 0:
        return
    trial = runner.run(
        runner.ours(
            f"transformerbench --plan {name}-plan.json --top {plans} --trace {name}-trace.json "
            f"--output {name}.h5 --output {name}-run.txt --json"
        )
    )
    if trial.status != 0:
        yield outcome_of(f"{name}: its run", trial)
        return
    for place, trained in enumerate(trial.answer()["plans"]):
        yield trial_outcome(name, trained, is_time_judged, "" if place else runner.text_of(f"{name}-run.txt"))


def llama(runner: Runner, name: str) -> Iterator[Outcome]:
    """Large kernels, at the power limit, and in nearly all of the memory."""
    job = SMALL_LLAMA if runner.is_small else "--seq-length 4096"
    yield from main_job(runner, name, job, 75, plans=1, is_time_judged=not runner.is_small)


def gpt2(runner: Runner, name: str) -> Iterator[Outcome]:
    """Small kernels, whose time depends on the cache and the host, and a choice among micro-batches."""
    job = SMALL_GPT2 if runner.is_small else "--seq-length 1024 --global-batch-size 16"
    yield from main_job(runner, name, job, 30, plans=3, is_time_judged=False)
