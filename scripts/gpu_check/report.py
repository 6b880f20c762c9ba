"""The result of each check, and the report that lists them."""

import shlex
from collections import Counter
from dataclasses import dataclass

from .runner import Run, Runner

PASSED, FAILED, NOT_RUN, SKIPPED, MEASURED = "passed", "FAILED", "not run", "skipped", "measured"


@dataclass
class Outcome:
    name: str
    verdict: str
    note: str
    evidence: Run | None = None
    # This is shown verbatim under the table.
    detail: str = ""


def outcome_of(name: str, run: Run, detail: str = "") -> Outcome:
    if run.status == 0:
        return Outcome(name, PASSED, f"{run.seconds:.0f} s", detail=detail)
    if not run.has_started:
        return Outcome(name, NOT_RUN, run.obstacle)
    return Outcome(name, FAILED, run.obstacle or f"exit status {run.status}", run, detail)


def summary(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) + "."


def exit_status(outcomes: list[Outcome]) -> int:
    verdicts = {outcome.verdict for outcome in outcomes}
    return 1 if FAILED in verdicts else 3 if NOT_RUN in verdicts else 0


def ends_of(output: str) -> list[str]:
    """The first failure is the cause, and the last lines sum up."""
    lines = output.splitlines()
    return lines if len(lines) <= 80 else [*lines[:50], "...", *lines[-30:]]


def row_of(outcome: Outcome) -> str:
    cells = (
        " ".join(cell.split()).replace("|", "\\|") for cell in (outcome.name, outcome.verdict, outcome.note)
    )
    return f"| {' | '.join(cells)} |"


def text(runner: Runner, outcomes: list[Outcome], is_complete: bool) -> str:
    place = "at small sizes" if runner.on_gpu else "on the CPU"
    lines = [f"# Rehearsal of the GPU check, {place}" if runner.is_small else "# GPU check", ""]
    lines += [
        f"{summary(outcomes)} {runner.seconds():.0f} s{'' if is_complete else ', and not finished'}.",
        "",
    ]
    lines += [f"- {name}: {value}" for name, value in runner.facts.items()]
    lines += ["", "| Check | Verdict | Note |", "|---|---|---|", *map(row_of, outcomes)]
    for outcome in outcomes:
        output = outcome.detail.splitlines()
        if run := outcome.evidence:
            output += [f"$ {shlex.join(run.command)}", *ends_of(run.stdout), *ends_of(run.stderr)]
        if output:
            lines += ["", f"## {outcome.name}", "", *(f"    {line}".rstrip() for line in output)]
    return "\n".join(lines) + "\n"
