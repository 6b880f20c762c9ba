"""A transformer layer's time by block."""

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from plumbline import derived, repeats, selection, units
from plumbline.figures import canvas
from plumbline.figures.canvas import COLOURS, Chart, Sheet
from plumbline.profile import Profile

SETTING = ["device", "threads", "timing_mode"]
LAYER = ["run", "sweep_point", *SETTING]
NO_BLOCKS = ["attention", "mlp", "layer", "attention_total", "mlp_total", "layer_total"]
OUTSIDE_THE_LAYER = ["embedding", "logit_block", "cross_entropy", "adam"]
MOST_SINGLE_LAYERS = 3


def blocks(profile: Profile) -> pd.DataFrame:
    """The `seconds` of each `block` and pass, from the preferred run of each layer.

    Where the run has `whole` layers, a block that a layer uses twice counts twice. Otherwise it is one call.
    """
    rows = selection.without_links(profile)
    rows = selection.timed(rows[rows["pass"].isin(["forward", "backward"]) & (rows["sweep_point"] != "")])
    rows = rows[rows["sweep_point"].str.startswith("hidden=") & (rows["family"] != "probe")]
    case = [*LAYER, "pass"]
    totals = rows.loc[rows["name"] == "layer_total", [*case, "median_seconds"]].drop_duplicates(case)
    rows = rows[~rows["name"].isin(NO_BLOCKS)].merge(totals, "left", on=case, suffixes=("", "_of_layer"))
    rows = rows.assign(block=[name.partition(".")[0] for name in rows["name"]])
    # A run that has every block is preferred even to one that never shared its CPUs.
    runs = rows.groupby(LAYER, sort=False)["median_seconds"].mean().reset_index().assign(oversubscribed=False)
    rows = rows.merge(repeats.preferred(profile, runs, LAYER[1:])[LAYER])
    whole = rows.groupby(LAYER)["layer_share"].transform("count") > 0
    in_layer = rows["layer_share"] * rows["median_seconds_of_layer"]
    rows = rows.assign(seconds=in_layer.where(whole, rows["median_seconds"]), whole=whole)
    rows = rows[rows["seconds"].notna() & (rows["whole"] | ~rows["block"].isin(OUTSIDE_THE_LAYER))]
    sums = {"seconds": "sum", "oversubscribed": "any"}
    return rows.groupby([*LAYER, "whole", "block", "pass"], sort=False).agg(sums).reset_index()


def _seconds_by(rows: pd.DataFrame, index: str, columns: str) -> pd.DataFrame:
    table = rows.pivot_table("seconds", index, columns, aggfunc="sum")
    return table.reindex(index=rows[index].unique(), columns=rows[columns].unique()).fillna(0)


def _draw_layer(axes: Axes, rows: pd.DataFrame) -> dict[str, Artist]:
    seconds = _seconds_by(rows, "block", "pass")
    ends = np.zeros(len(seconds))
    legend: dict[str, Artist] = {}
    for name, own in seconds.items():
        colour = canvas.BLUE if name == "forward" else canvas.ORANGE
        legend[str(name)] = axes.barh(range(len(own)), own.to_numpy(), 0.7, ends, color=colour)[0]
        ends = ends + own.to_numpy()
    is_whole = bool(rows["whole"].all())
    for position, end in enumerate(ends):
        share = f", {units.percent(end / ends.sum())}" if is_whole else ""
        canvas.label_row(axes, end, position, units.seconds(end) + share)
    canvas.name_rows(axes, list(seconds.index))
    axes.set_xlim(0, 1.22 * ends.max())
    canvas.scaled_axis(
        axes.xaxis, "time in the layer" if is_whole else "time of one call", units.time_unit(ends.max())
    )
    return legend


def _draw_sweep(axes: Axes, rows: pd.DataFrame) -> str:
    """Draws each block's share for every layer of a sweep. Returns the sizes that all the layers share."""
    seconds = _seconds_by(rows, "sweep_point", "block")
    shares = seconds.div(seconds.sum(axis=1), axis=0)
    if len(shares.columns) > len(COLOURS):
        largest = shares.columns.isin(shares.mean().nlargest(len(COLOURS) - 1).index)
        shares = shares.loc[:, largest].assign(others=shares.loc[:, ~largest].sum(axis=1))
    edges, floor = np.arange(len(shares) + 1) - 0.5, np.zeros(len(shares))
    legend: dict[str, Artist] = {}
    for colour, (block, own) in zip(COLOURS, shares.items(), strict=False):
        top = floor + own.to_numpy()
        legend[str(block)] = axes.stairs(top, edges, baseline=floor, fill=True, color=colour, linewidth=0)
        floor = top
    points = [point.split() for point in shares.index]
    common = [word for word in points[0] if all(word in point for point in points)]
    labels = [[word for word in point if word not in common] for point in points]
    names = list(dict.fromkeys(name for label in labels for name in derived.dimensions(" ".join(label))))
    has_all_names = all(len(derived.dimensions(" ".join(label))) == len(names) for label in labels)
    texts = [
        "\n".join(canvas.literal(word.rpartition("=")[2] if has_all_names else word) for word in label)
        for label in labels
    ]
    named = range(0, len(shares), -(-len(shares) // (10 if has_all_names else 6)))
    axes.set_xticks(named, [texts[position] for position in named])
    if len(shares) <= 30:
        axes.vlines(edges, 0, 1, color="white", linewidth=3)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1), xlabel=canvas.literal(", ".join(names)))
    axes.set_ylabel("share of the layer's time" if rows["whole"].all() else "share of one call of each block")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.grid(False)
    canvas.side_legend(axes, dict(reversed(legend.items())))
    return " ".join(common)


def draw(profile: Profile) -> Chart | None:
    found: list[pd.DataFrame] = []
    rows = blocks(profile)
    for _, own in selection.groups(rows, ["run", *SETTING]):
        layers = [layer for _, layer in selection.groups(own, ["sweep_point"])]
        is_sweep = len(layers) > MOST_SINGLE_LAYERS and own["block"].nunique() > 1
        found += [own] if is_sweep else layers
    panels, omission = canvas.newest_panels(found, 6)
    if not panels:
        return None
    varied = selection.split_by_variety(rows, SETTING)[0]
    sheet = Sheet(
        "A layer's time by block", selection.shared_words(rows, SETTING), selection.caution(rows), omission
    )
    heights = [
        4.2 if own["sweep_point"].nunique() > 1 else 1.2 + 0.25 * own["block"].nunique() for own in panels
    ]
    legend: dict[str, Artist] = {}
    for axes, own in zip(sheet.strips(heights), panels, strict=True):
        first = selection.records(own.head(1))[0]
        if own["sweep_point"].nunique() > 1:
            sizes = _draw_sweep(axes, own)
        else:
            sizes, legend = first["sweep_point"], legend | _draw_layer(axes, own)
        passes = " and ".join(own["pass"].unique())
        if own["sweep_point"].nunique() == 1 and first["whole"]:
            passes += f": {units.seconds(own['seconds'].sum())}"
        sheet.name_panel(
            axes, ", ".join(filter(None, [sizes, passes, selection.describe(first, varied)])), 75
        )
    sheet.legend(legend if len(legend) > 1 else {})
    return sheet.chart(
        "Each block was timed alone. In a layer's time, a block that the layer uses twice counts twice.",
        "Where only some blocks were chosen, or the times were imported, each counts once."
        * (not rows["whole"].all()),
    )
