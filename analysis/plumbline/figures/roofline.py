"""Each kernel's rate against its arithmetic intensity, under the peaks that its run measured."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from plumbline import selection, units
from plumbline.figures import canvas
from plumbline.figures.canvas import COLOURS, Chart, Sheet
from plumbline.profile import Profile

SETTING = ["device", "threads", "data_type"]


def _draw_roofs(axes: Axes, rows: pd.DataFrame, least: float, most: float) -> dict[str, Artist]:
    """Between two intensities."""
    peak = rows[["peak_flops_per_second", "flops_per_second"]].max().max()
    bandwidths = rows["peak_bytes_per_second"].dropna()
    if bandwidths.empty:
        flat = axes.axhline(peak, color=canvas.INK, linestyle=":", linewidth=1.2)
        return {f"the best here: {units.flops(peak)}": flat}
    slow, fast = bandwidths.min(), bandwidths.max()
    legend: dict[str, Artist] = {}
    roofs = {f"roof: {units.flops(peak)} and {units.rate(slow)}": (slow, "-")}
    if fast > 1.05 * slow:
        roofs[f"for data in a cache: {units.rate(fast)}"] = (fast, "--")
    for label, (bandwidth, dashes) in roofs.items():
        corners = np.array([least / 2, peak / bandwidth, most * 2])
        rates = np.minimum(peak, corners * bandwidth)
        legend[label] = axes.plot(corners, rates, dashes, color=canvas.INK, linewidth=1.2)[0]
    return legend


def _round_rate(per_second: float) -> str:
    scale, name = units.rate_unit(per_second, "FLOP/s")
    return f"{per_second / scale:g} {name}"


def _draw_panel(axes: Axes, rows: pd.DataFrame) -> None:
    blocks = rows["name"].str.partition(".")[0]
    longest = rows["median_seconds"].groupby(blocks).sum().nlargest(len(COLOURS)).index
    if blocks.nunique() > len(COLOURS):
        blocks = blocks.where(blocks.isin(longest[:-1]), "others")
    rows = rows.assign(block=blocks, intensity=rows["flops"] / rows["bytes"])
    ridges = (rows["peak_flops_per_second"].max() / rows["peak_bytes_per_second"]).dropna()
    least = min([rows["intensity"].min(), *(ridges / 3)])
    most = max([rows["intensity"].max(), *(ridges * 3)])
    legend = _draw_roofs(axes, rows, least, most)
    for index, (first, own) in enumerate(selection.groups(rows, ["block"])):
        points = own["intensity"].to_numpy(), own["flops_per_second"].to_numpy()
        style = canvas.series_style(index, markersize=6, rasterized=len(own) > 2000)
        legend[first["block"]] = axes.plot(*points, linewidth=0, **style)[0]
    peak = rows[["peak_flops_per_second", "flops_per_second"]].max().max()
    lowest = min(rows["flops_per_second"].min(), peak / 10)
    canvas.decades_axis(axes, "x", least, most, lambda intensity: f"{intensity:,g}")
    canvas.decades_axis(axes, "y", lowest, peak, _round_rate)
    axes.set(xlabel="arithmetic intensity (FLOP per byte)", ylabel="rate")
    canvas.side_legend(axes, legend)


def draw(profile: Profile) -> Chart | None:
    rows = selection.without_links(profile)
    rows = selection.newest(
        rows[(rows["family"] == "kernel") & (rows["flops"] > 0) & (rows["bytes"] > 0)], "name"
    )
    panels, omission = canvas.newest_panels(list(selection.groups(rows, SETTING)), 4)
    if not panels:
        return None
    sheet = Sheet("Roofline", selection.caution(rows), omission)
    for axes, (first, own) in zip(sheet.panels(len(panels), 1, 4.2), panels, strict=True):
        _draw_panel(axes, own)
        sheet.name_panel(axes, selection.describe(first, SETTING), 65)
    return sheet.chart(
        "The roofs are the best rates that the runs measured on the device, not its data sheet's. Intensity",
        "counts each input and output once. Kernels without products have no FLOPs, and are not drawn.",
        "Imported logs measure no peaks, and so have no sloping roof."
        * bool(rows["peak_share"].isna().any()),
    )
