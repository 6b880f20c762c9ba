"""Each kernel's rate against its arithmetic intensity, under the peaks that its run measured."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from plumbline import repeats, selection, units
from plumbline.figures import canvas
from plumbline.figures.canvas import COLOURS, Chart, Sheet
from plumbline.profile import Profile
from plumbline.records import KEY

SETTING = ["device", "threads", "data_type", "timing_mode"]


def _roofs(rows: pd.DataFrame, movers: pd.DataFrame, peak: float) -> dict[str, tuple[float, str]]:
    """Each roof's bandwidth and line style, by label. `movers` have no GEMM, and replace absent probes."""
    probed = selection.records(
        rows.dropna(subset=["peak_bytes_per_second"]).sort_values("peak_bytes_per_second")
    )
    if not probed:
        best = movers["bytes_per_second"].max() if len(movers) else np.inf
        slope = f" and {units.rate(best)}" if len(movers) else ""
        return {f"the best here: {units.flops(peak)}{slope}": (best, ":")}

    def words(row: dict[Any, Any]) -> str:
        """Small data lies in a cache, so a bandwidth must not be taken for the memory's."""
        size = "" if row["timing_mode"] == "isolated_cold" else f" for {units.size(row['bytes'])} of data"
        return units.rate(row["peak_bytes_per_second"]) + size

    slow, fast = (row["peak_bytes_per_second"] for row in (probed[0], probed[-1]))
    roofs = {f"roof: {units.flops(peak)}, and {words(probed[0])}": (slow, "-")}
    return roofs | ({words(probed[-1]): (fast, "--")} if fast > 1.05 * slow else {})


def _round_rate(per_second: float) -> str:
    scale, name = units.rate_unit(per_second, "FLOP/s")
    return f"{per_second / scale:g} {name}"


def _draw_panel(axes: Axes, rows: pd.DataFrame, movers: pd.DataFrame) -> None:
    blocks = rows["name"].str.partition(".")[0]
    longest = rows["median_seconds"].groupby(blocks).sum().nlargest(len(COLOURS)).index
    if blocks.nunique() > len(COLOURS):
        blocks = blocks.where(blocks.isin(longest[:-1]), "others")
    rows = rows.assign(block=blocks, intensity=rows["flops"] / rows["bytes"])
    peak = rows[["peak_flops_per_second", "flops_per_second"]].max().max()
    roofs = _roofs(rows, movers, peak)
    ridges = np.array([peak / bandwidth for bandwidth, _ in roofs.values() if np.isfinite(bandwidth)])
    least = min([rows["intensity"].min(), *(ridges / 3)])
    most = max([rows["intensity"].max(), *(ridges * 3)])
    legend: dict[str, Artist] = {}
    for label, (bandwidth, dashes) in roofs.items():
        corners = np.array([least / 2, max(peak / bandwidth, least), most * 2])
        rates = np.minimum(peak, corners * bandwidth)
        legend[label] = axes.plot(corners, rates, dashes, color=canvas.INK, linewidth=1.2)[0]
    for index, (first, own) in enumerate(selection.groups(rows, ["block"])):
        points = own["intensity"].to_numpy(), own["flops_per_second"].to_numpy()
        style = canvas.series_style(index, markersize=6, rasterized=len(own) > 2000)
        legend[first["block"]] = axes.plot(*points, linewidth=0, **style)[0]
    lowest = min(rows["flops_per_second"].min(), peak / 10)
    canvas.decades_axis(axes, "x", least, most, lambda intensity: f"{intensity:,g}")
    canvas.decades_axis(axes, "y", lowest, peak, _round_rate)
    axes.set(xlabel="arithmetic intensity (FLOP per byte)", ylabel="rate")
    canvas.side_legend(axes, legend)


def draw(profile: Profile) -> Chart | None:
    rows = selection.without_links(profile)
    rows = rows[(rows["family"] == "kernel") & (rows["bytes"] > 0)]
    kernels = repeats.preferred(profile, rows, [*KEY, "name"])
    rows, movers = kernels[kernels["flops"] > 0], kernels[kernels["flops"] == 0]
    panels, omission = canvas.newest_panels(list(selection.groups(rows, SETTING)), 4)
    if not panels:
        return None
    sheet = Sheet("Roofline", selection.caution(rows), omission)
    for axes, (first, own) in zip(sheet.panels(len(panels), 1, 4.2), panels, strict=True):
        alike = np.all([movers[name] == first[name] for name in ("device", "threads", "timing_mode")], axis=0)
        _draw_panel(axes, own, movers[alike])
        sheet.name_panel(axes, selection.shared_words(own, SETTING), 65)
    return sheet.chart(
        "The roofs are the best rates that the runs measured on the device, not its data sheet's. Intensity",
        "counts each input and output once. Kernels without GEMMs have no FLOPs, and are not drawn.",
        "A dotted roof is only the best of these kernels: logs and profiles of a model measure no peaks."
        * bool(rows["peak_share"].isna().any()),
    )
