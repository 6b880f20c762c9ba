"""Shares the run's time out among its steps, and keeps the results on disk as they come."""

import sys
import tempfile
import traceback
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import report
from .report import FAILED, NOT_RUN, Outcome
from .runner import Runner


@dataclass(frozen=True)
class Step:
    part: str
    name: str
    # It gets this much whatever the steps before it do, if the run's limit holds the sum of them.
    seconds: float
    check: Callable[[Runner, str], Iterator[Outcome]]


def allowance(steps: list[Step], seconds_left: float) -> float:
    """The time for the next step, which may borrow what the later steps will not need."""
    own, later = steps[0].seconds, sum(step.seconds for step in steps[1:])
    if seconds_left < own + later:
        return seconds_left * own / (own + later)
    return min(4 * own, seconds_left - later)


def outcomes_of(step: Step, runner: Runner) -> Iterator[Outcome]:
    try:
        yield from step.check(runner, step.name)
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        note = f"its output could not be read: {error!r}"
        yield Outcome(step.name, FAILED, note, detail=traceback.format_exc())


def replace(path: Path, write: Callable[[Path], object]) -> None:
    """A run that is killed leaves the last whole version."""
    draft = path.with_name(f"{path.name}.draft")
    write(draft)
    draft.replace(path)


def pack(folder: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for path in sorted(folder.iterdir()):
            # A crash may leave a core file of gigabytes.
            if path.is_file() and not path.name.startswith("core"):
                files.write(path, path.name)


def run_steps(steps: list[Step], limit_seconds: float, runner: Runner, report_file: Path) -> list[Outcome]:
    outcomes: list[Outcome] = []

    def write_report(unfinished: list[Step]) -> None:
        rest = [
            Outcome(step.name, NOT_RUN, "it was not reached" if place else "it was running")
            for place, step in enumerate(unfinished)
        ]
        text = report.text(runner, outcomes + rest, is_complete=not unfinished)
        replace(report_file, lambda draft: draft.write_text(text, encoding="utf-8"))

    archive = report_file.with_name(f"{report_file.stem}-files.zip")
    write_report(steps)
    for place, step in enumerate(steps):
        runner.begin_step(allowance(steps[place:], limit_seconds - runner.seconds()))
        try:
            for outcome in outcomes_of(step, runner):
                outcomes.append(outcome)
                write_report(steps[place:])
                replace(archive, lambda draft: pack(runner.folder, draft))
                print(f"{outcome.verdict:8} {outcome.name}: {outcome.note}", file=sys.stderr, flush=True)
        except KeyboardInterrupt:
            replace(archive, lambda draft: pack(runner.folder, draft))
            raise
        write_report(steps[place + 1 :])
    return outcomes


def run_all(
    steps: list[Step], limit_seconds: float, report_file: Path, device: str, is_small: bool
) -> list[Outcome]:
    log_file = report_file.with_name(f"{report_file.stem}-log.txt")
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder, log_file.open("wb", buffering=0) as log:
        return run_steps(steps, limit_seconds, Runner(device, is_small, Path(folder), log), report_file)
