"""Time and bus bandwidth against size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from plumbline import selection, units
from plumbline.figures import canvas
from plumbline.figures.canvas import COLOURS, Chart, Sheet
from plumbline.profile import Profile

SERIES = ["placement", "device", "data_type", "timing_mode", "variant"]
MOST_BARS = 30
PERCENTILES = [5, 25, 75, 95]
BANDS = {"5th to 95th percentile": ("p5", "p95", 0.13), "25th to 75th": ("p25", "p75", 0.25)}
IN_PLACE_STYLE: dict[str, Any] = {"linestyle": "--", "linewidth": 1, "marker": ".", "markersize": 3}

Series = tuple[str, pd.DataFrame]


def _rows(profile: Profile, with_bus: bool) -> pd.DataFrame:
    rows = selection.collectives(profile)
    rows = rows[(rows["bytes"] > 0) & ((rows["bus_factor"] > 0) | (not with_bus))]
    if rows.empty:
        return rows
    # In place is nearly the same curve, and so shares its colour.
    variants = rows["variant"].str.replace(r"\bin_place\b", "", regex=True).str.split().str.join(" ")
    rows = rows.assign(is_in_place=rows["variant"].str.contains(r"\bin_place\b"), variant=variants)
    rows = rows.sort_values(["group_ranks", "group_nodes"], kind="stable")
    times = profile.summarize_samples(rows, lambda series: np.percentile(series, PERCENTILES, axis=1).T)
    curves = {"middle": rows["median_seconds"].to_numpy()}
    curves |= {f"p{percentile}": times[:, index] for index, percentile in enumerate(PERCENTILES)}
    bus_bytes = (rows["bytes"] * rows["bus_factor"]).to_numpy()
    return rows.assign(**{name: bus_bytes / own if with_bus else own for name, own in curves.items()})


def _panels(rows: pd.DataFrame) -> list[tuple[str, list[Series]]]:
    """Gives each operation a panel, or several if it has more series than there are colours."""
    by_operation: dict[str, list[Series]] = {}
    for label, own in selection.labelled_series(rows, SERIES):
        for first, line in selection.groups(own, ["operation"]):
            by_operation.setdefault(first["operation"], []).append((label, line))
    return [
        (operation, lines[start : start + len(COLOURS)])
        for operation, lines in sorted(by_operation.items())
        for start in range(0, len(lines), len(COLOURS))
    ]


def _draw_line(axes: Axes, line: pd.DataFrame, style: dict[str, Any]) -> None:
    sizes = line["bytes"].to_numpy(float)
    for low, high, opacity in BANDS.values():
        edges = line[low].to_numpy(), line[high].to_numpy()
        if len(line) == 1:
            axes.vlines(sizes, *edges, color=style["color"], alpha=opacity, linewidth=9)
        else:
            axes.fill_between(sizes, *edges, color=style["color"], alpha=opacity, linewidth=0)
    axes.plot(sizes, line["middle"].to_numpy(), **style)


def _draw_series(axes: Axes, rows: pd.DataFrame, style_index: int) -> Artist:
    style = canvas.series_style(style_index, linewidth=1.4)
    for first, line in selection.groups(rows.sort_values("bytes"), ["is_in_place"]):
        _draw_line(axes, line, style | IN_PLACE_STYLE if first["is_in_place"] else style)
    return Line2D([], [], **style)


def _set_scales(axes: Axes, rows: pd.DataFrame, with_bus: bool, columns: int) -> None:
    """Uses the same scales in every panel, so that they can be compared by eye."""
    values = rows[["middle", "p5", "p95"]].to_numpy(float)
    canvas.powers_of_two_axis(axes, rows["bytes"].min(), rows["bytes"].max(), units.size, 12 // columns)
    axes.set_xlabel("size")
    if with_bus:
        axes.set_ylim(0, 1.06 * np.nanmax(values))
        canvas.scaled_axis(axes.yaxis, "busbw", units.rate_unit(min(rows["middle"].max(), 1e9), "B/s"))
    else:
        canvas.decades_axis(axes, "y", np.nanmin(values[values > 0]), np.nanmax(values), canvas.round_time)
        axes.set_ylabel("time")


def _caption(rows: pd.DataFrame, drawn: pd.DataFrame) -> Sequence[str]:
    has_samples = drawn["p5"].notna()
    return [
        "A line is the median over samples of the slowest rank, and its bands are percentiles of the same "
        "series." * bool(has_samples.any()),
        "An imported log has one time for each size, usually a mean, and so no band."
        * (not has_samples.all()),
        "Operations that were measured at one size only are not drawn." * (len(drawn) < len(rows)),
    ]


def _draw_bars(rows: pd.DataFrame, subject: str, with_bus: bool) -> Chart:
    """Draws bars, for operations that were each measured at only one size."""
    omission = f"the first {MOST_BARS} of {len(rows):,}" * (len(rows) > MOST_BARS)
    rows = rows.head(MOST_BARS)
    sheet = Sheet(subject, selection.shared_words(rows, SERIES), selection.caution(rows), omission)
    (axes,) = sheet.strips([0.9 + 0.36 * len(rows)])
    axes.barh(range(len(rows)), rows["middle"].to_numpy(), 0.66, color=canvas.BLUE)
    ends = rows[["middle", "p5", "p95"]].max(axis=1).to_numpy()
    varied = selection.split_by_variety(rows, SERIES)[0]
    labels = []
    for position, row in enumerate(selection.records(rows)):
        axes.plot([row["p5"], row["p95"]], [position] * 2, "|-", color=canvas.INK, linewidth=1.2)
        canvas.label_row(
            axes, ends[position], position, (units.rate if with_bus else units.seconds)(row["middle"])
        )
        words = [row["operation"], units.size(row["bytes"]), "in place" * row["is_in_place"]]
        labels.append(", ".join(filter(None, [*words, selection.describe(row, varied)])))
    canvas.name_rows(axes, labels)
    axes.set_xlim(0, 1.15 * ends.max())
    unit = units.rate_unit(min(ends.max(), 1e9), "B/s") if with_bus else units.time_unit(ends.max())
    canvas.scaled_axis(axes.xaxis, "busbw" if with_bus else "time", unit)
    if rows["p5"].notna().any():
        sheet.legend({next(iter(BANDS)): axes.lines[0]})
    return sheet.chart("Each operation was measured at one size.")


def _draw(profile: Profile, subject: str, with_bus: bool) -> Chart | None:
    rows = _rows(profile, with_bus)
    if rows.empty:
        return None
    is_swept = rows.groupby("operation")["bytes"].transform("nunique") > 1
    if not is_swept.any():
        return _draw_bars(rows, subject, with_bus)
    panels, omission = canvas.newest_panels(_panels(rows[is_swept]))
    drawn = pd.concat([line for _, lines in panels for _, line in lines])
    labels = list(dict.fromkeys(label for _, lines in panels for label, _ in lines))
    shares_legend = len(labels) <= len(COLOURS)
    sheet = Sheet(
        f"{subject} against size", selection.shared_words(drawn, SERIES), selection.caution(drawn), omission
    )
    columns = 1 if not shares_legend else 2 if len(panels) in (2, 4) else 3
    legend: dict[str, Artist] = {}
    all_axes = sheet.panels(len(panels), columns, 4.2 if len(panels) == 1 else 3.1 if columns < 3 else 2.6)
    for axes, (operation, lines) in zip(all_axes, panels, strict=True):
        own = {
            label: _draw_series(axes, line, labels.index(label) if shares_legend else index)
            for index, (label, line) in enumerate(lines)
        }
        if not shares_legend:
            canvas.side_legend(axes, own)
        elif len(labels) > 1:
            legend |= own
        sheet.name_panel(axes, operation)
        _set_scales(axes, drawn, with_bus, sheet.columns if shares_legend else 2)
    if drawn["is_in_place"].any():
        legend["in place"] = Line2D([], [], color=canvas.GREY, **IN_PLACE_STYLE)
    if drawn["p5"].notna().any():
        colour = canvas.GREY if len(labels) > 1 else canvas.BLUE
        legend |= {
            name: Patch(color=colour, alpha=1.4 * band[2], linewidth=0) for name, band in BANDS.items()
        }
    sheet.legend(legend)
    return sheet.chart(*_caption(rows, drawn))


def draw_latency(profile: Profile) -> Chart | None:
    return _draw(profile, "Latency", with_bus=False)


def draw_busbw(profile: Profile) -> Chart | None:
    return _draw(profile, "Bus bandwidth", with_bus=True)
