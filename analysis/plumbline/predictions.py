"""Every figure of a run that has both a prediction and a measurement."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plumbline.records import Columns, Run


class Prediction(NamedTuple):
    measurement: int
    quantity: str
    subject: str
    part: str
    rank: int
    unit: str
    predicted: float
    measured: float


def _of_step(run: Run, row: int) -> Iterator[Prediction]:
    rows, metrics = run.measurements, run.tables["metrics"]
    subject = ": ".join(filter(None, [rows["sweep_point"][row], rows["name"][row]]))
    own = np.flatnonzero(metrics["measurement"] == row)

    def values(name: str, by: str) -> dict[str | int, float]:
        chosen = own[metrics["name"][own] == name]
        chosen = chosen[np.argsort(metrics["index"][chosen], kind="stable")]
        return dict(zip(metrics[by][chosen].tolist(), metrics["value"][chosen].tolist(), strict=True))

    predicted_step = values("predicted_step_seconds", "rank").get(-1, math.nan)
    yield Prediction(row, "step", subject, "", -1, "seconds", predicted_step, rows["median_seconds"][row])
    parts = [values(name, "text") for name in ("predicted_part_seconds", "part_seconds")]
    for part in parts[1] | parts[0]:
        # Each set adds up to its step, so a part that a set lacks took no time.
        predicted, measured = (side.get(part, 0.0 if side else math.nan) for side in parts)
        yield Prediction(row, "part", subject, str(part), -1, "seconds", predicted, measured)
    peaks = [values(name, "rank") for name in ("predicted_peak_bytes", "peak_bytes")]
    for rank in peaks[1] | peaks[0]:
        predicted, measured = (side.get(rank, math.nan) for side in peaks)
        yield Prediction(row, "peak", subject, "", int(rank), "bytes", predicted, measured)


def _of_layers(run: Run) -> Iterator[Prediction]:
    """A layer that ran as one, against the sum of its blocks, which is how the planner estimates it."""
    rows = run.measurements
    seconds = rows["median_seconds"]

    def by_case(name: str) -> dict[tuple[str, ...], int]:
        chosen = np.flatnonzero((rows["name"] == name) & np.isfinite(seconds))
        columns = ("sweep_point", "pass", "device", "threads", "timing_mode")
        return {tuple(rows[column][row] for column in columns): int(row) for row in chosen}

    totals = by_case("layer_total")
    for case, row in by_case("layer").items():
        if case in totals and not rows["detail"][totals[case]]:
            yield Prediction(
                row, "layer", case[0], case[1], -1, "seconds", seconds[totals[case]], seconds[row]
            )


def prediction_columns(run: Run) -> Columns:
    rows = run.measurements
    steps = np.flatnonzero((rows["operation"] == "training_step") & np.isfinite(rows["median_seconds"]))
    found = [prediction for row in steps.tolist() for prediction in _of_step(run, row)]
    found += _of_layers(run)
    columns = {
        name: np.array([getattr(prediction, name) for prediction in found], object if kind is str else kind)
        for name, kind in Prediction.__annotations__.items()
    }
    # As transformerbench prints them, the errors of a step's parts add up to the step's.
    whole = np.where(
        columns["quantity"] == "part", rows["median_seconds"][columns["measurement"]], columns["measured"]
    )
    return columns | {
        "error_share": (columns["predicted"] - columns["measured"]) / np.where(whole > 0, whole, np.nan)
    }
