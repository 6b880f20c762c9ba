"""Predicted against measured: trained steps, their parts and memory, and whole layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from plumbline import selection, units
from plumbline.figures import canvas
from plumbline.figures.canvas import Chart, Sheet
from plumbline.profile import Profile

MOST_PAIRS = 12
MOST_STEPS_IN_PARTS = 3
SIDES = {"measured": (canvas.BLUE, -0.19), "predicted": (canvas.ORANGE, 0.19)}


@dataclass(frozen=True)
class Panel:
    title: str
    rows: pd.DataFrame
    """With a `label` for each."""

    @property
    def is_cloud(self) -> bool:
        return (
            len(self.rows) > MOST_PAIRS and self.rows["quantity"].iloc[0] != "part" and not self.pairs.empty
        )

    @property
    def pairs(self) -> pd.DataFrame:
        return self.rows[(self.rows["predicted"] > 0) & (self.rows["measured"] > 0)]

    @property
    def is_memory(self) -> bool:
        return bool(self.rows["unit"].iloc[0] == "bytes")

    @property
    def text(self) -> Callable[[float], str]:
        return units.size if self.is_memory else units.seconds


def _step_panels(rows: pd.DataFrame) -> list[Panel]:
    steps = rows[rows["quantity"] == "step"]
    # The run goes first, since a long label loses its end.
    runs = "run " + rows["run"].str.rpartition("-")[2] + ", " if steps["run"].nunique() > 1 else ""
    rows = rows.assign(label=runs + rows["subject"])
    peaks = rows[rows["quantity"] == "peak"]
    fullest = peaks.groupby(["run", "measurement"], sort=False)[["predicted", "measured"]].transform("max")
    peaks = peaks.assign(predicted=fullest["predicted"], measured=fullest["measured"])
    peaks = peaks.assign(error_share=peaks["predicted"] / peaks["measured"].where(peaks["measured"] > 0) - 1)
    panels = [
        Panel("Step time", rows[rows["quantity"] == "step"]),
        Panel("Peak memory of the fullest rank", peaks.drop_duplicates(["run", "measurement"])),
    ]
    parts = list(selection.groups(rows[rows["quantity"] == "part"], ["run", "measurement"]))
    for first, own in parts[-MOST_STEPS_IN_PARTS:]:
        own = own[(own["predicted"] > 0) | (own["measured"] > 0)]
        panels.append(
            Panel(f"Parts of {first['label']}", own.assign(label=own["part"].map(units.part_label)))
        )
    return panels


def _layer_panel(rows: pd.DataFrame) -> Panel:
    rows = rows[rows["quantity"] == "layer"]
    points = [subject.split() for subject in rows["subject"]]
    common = set.intersection(*map(set, points)) if points else set()
    labels = [
        " ".join([*(word for word in point if word not in common), part])
        for point, part in zip(points, rows["part"], strict=True)
    ]
    return Panel("A whole layer, predicted as the sum of its blocks", rows.assign(label=labels))


def _unit(panel: Panel, most: float) -> tuple[float, str]:
    if not panel.is_memory:
        return units.time_unit(most)
    power = int(math.log(max(most, 1), 1024))
    return 1024.0**power, units.size(1024**power).split()[1]


def _draw_pairs(axes: Axes, panel: Panel) -> None:
    rows = panel.rows.tail(2 * MOST_PAIRS)
    most = float(np.nanmax(rows[list(SIDES)].to_numpy(), initial=1e-9))
    scale, name = _unit(panel, most)
    for side, (colour, offset) in SIDES.items():
        axes.barh(np.arange(len(rows)) + offset, rows[side].fillna(0).to_numpy() / scale, 0.36, color=colour)
        for position, row in enumerate(selection.records(rows)):
            text = f"not {side}" if math.isnan(row[side]) else panel.text(row[side])
            if side == "predicted" and not math.isnan(row["error_share"]):
                text += f" ({units.change(row['error_share'])}{' of the step' * (row['quantity'] == 'part')})"
            canvas.label_row(axes, float(np.nan_to_num(row[side])) / scale, position + offset, text)
    canvas.name_rows(axes, list(rows["label"]), 55)
    axes.set_xlim(0, 1.33 * most / scale)
    canvas.scaled_axis(axes.xaxis, "memory" if panel.is_memory else "time", (1, name))


def _draw_cloud(axes: Axes, panel: Panel) -> None:
    measured, predicted = (panel.pairs[side].to_numpy() for side in SIDES)
    scale, name = _unit(panel, measured.max())
    errors = 100 * (predicted / measured - 1)
    axes.axhline(0, color=canvas.INK, linewidth=1)
    axes.plot(measured / scale, errors, "o", color=canvas.ORANGE, markeredgecolor=canvas.INK)
    canvas.decades_axis(
        axes, "x", measured.min() / scale, measured.max() / scale, lambda value: f"{value:,g}"
    )
    reach = 1.15 * max(np.abs(errors).max(), 5)
    axes.set(
        xlabel=f"measured ({name})", ylabel="error of the prediction (%)", ylim=(max(-reach, -100), reach)
    )


def _sheet(profile: Profile) -> Sheet:
    rows = selection.without_links(profile).merge(
        profile.predictions[["run", "measurement"]].drop_duplicates()
    )
    steps = rows[rows["operation"] == "training_step"]
    jobs = (steps["variant"].str.rpartition(": ")[0] + ", " + steps["shape"]).unique() if len(steps) else []
    job = f"{len(jobs)} different jobs; choose with --run" if len(jobs) > 1 else "".join(jobs)
    setting = selection.shared_words(rows, ["device", "threads", "data_type"])
    return Sheet("Predicted against measured", setting, job, selection.caution(rows))


def draw(profile: Profile) -> Chart | None:
    rows = profile.predictions
    if rows.empty:
        return None
    panels = [panel for panel in [*_step_panels(rows), _layer_panel(rows)] if not panel.rows.empty]
    sheet = _sheet(profile)
    heights = [3.2 if panel.is_cloud else 1 + 0.46 * min(len(panel.rows), 2 * MOST_PAIRS) for panel in panels]
    for axes, panel in zip(sheet.strips(heights), panels, strict=True):
        (_draw_cloud if panel.is_cloud else _draw_pairs)(axes, panel)
        sheet.name_panel(axes, panel.title, 70)
    if not all(panel.is_cloud for panel in panels):
        sheet.legend({side: Patch(color=colour) for side, (colour, _) in SIDES.items()})
    has_more_parts = (rows["quantity"] == "step").sum() > MOST_STEPS_IN_PARTS
    return sheet.chart(
        "A percentage is the prediction's error, as a share of the measured figure.",
        "In a pipeline, the parts are the busiest stage's." * bool((rows["quantity"] == "part").any()),
        f"Parts are drawn for the last {MOST_STEPS_IN_PARTS} steps." * bool(has_more_parts),
    )
