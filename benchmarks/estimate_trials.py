"""Asks the planner's own estimator, through estimate_probe, for times that it was not shown."""

import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

BUILD = Path(__file__).resolve().parents[1] / "build"

Row = dict[str, Any]


@dataclass
class Trial:
    known: list[Row]
    asked: list[Row]
    cluster: dict[str, object] = field(default_factory=dict)


def probe(word: str, text: str = "") -> Any:
    command = [str(BUILD / "benchmarks" / "estimate_probe"), word]
    return json.loads(
        subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE, check=True).stdout
    )


def rows_of(file: Path, *import_options: str) -> list[Row]:
    """The rows of a profile or a log. Repeats of a key are dropped, lest one give the other away."""
    with tempfile.TemporaryDirectory() as folder:
        profile = file if file.suffix == ".h5" else Path(folder) / "log.h5"
        if profile != file:
            command = [str(BUILD / "bin" / "planner"), "import", str(file), "--output", str(profile)]
            result = subprocess.run([*command, *import_options], text=True, capture_output=True, check=False)
            if result.returncode > 1:
                raise SystemExit(result.stderr)
        rows: list[Row] = probe(str(profile)) if profile.exists() else []
    names = ("operation", "shape", "type", "variant", "ranks", "nodes")
    return list(
        {tuple(row[name] for name in names): row for row in rows if row["variant"] != "in_place"}.values()
    )


def errors_text(errors: list[float]) -> str:
    return f"{mean(errors):.1%} / {max(errors):.0%}"


def score(trials: list[Trial], **cluster: object) -> list[str]:
    """The mean and worst error, the share of true times inside their range, and the mean range."""
    request = [{"known": trial.known, "asked": trial.asked, **cluster, **trial.cluster} for trial in trials]
    estimates = [estimate for answer in probe("-", json.dumps(request)) for estimate in answer]
    truths = [row["seconds"] for trial in trials for row in trial.asked]
    pairs = list(zip(estimates, truths, strict=True))
    held = mean(low <= truth <= high for (_, low, high), truth in pairs)
    below = mean(low / seconds - 1 for seconds, low, _ in estimates)
    above = mean(high / seconds - 1 for seconds, _, high in estimates)
    errors = [abs(estimate[0] / truth - 1) for estimate, truth in pairs]
    return [errors_text(errors), f"{held:.0%} in {below:+.0%} to {above:+.0%}"]


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(row) + " |")
    print()
