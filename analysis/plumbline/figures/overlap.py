"""How much of a collective hides behind computation."""

import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from plumbline import repeats, selection, units
from plumbline.figures import canvas
from plumbline.figures.canvas import Chart, Sheet
from plumbline.profile import Profile

CASE = ["name", "placement", "device", "data_type", "variant"]
SIDES = {"communication alone": "communication", "compute alone": "compute", "both at once": "together"}


def overlaps(profile: Profile) -> pd.DataFrame:
    """The preferred run of each overlap, with the key of its combined row."""
    figures = profile.overlaps.dropna(subset=["hidden_share"])
    figures = figures.drop(columns=["name", "variant", "data_type", "group_ranks", "bytes"])
    figures = figures.rename(columns={"together_measurement": "measurement"})
    rows = selection.without_links(profile)
    rows = rows[rows["run"].isin(figures["run"])].merge(figures, on=["run", "measurement"])
    return repeats.preferred(profile, rows)


def _draw_times(axes: Axes, rows: pd.DataFrame) -> dict[str, Artist]:
    sizes = rows["bytes"].to_numpy(float)
    times = {label: rows[f"{side}_seconds"].to_numpy() for label, side in SIDES.items()}
    legend: dict[str, Artist] = {
        label: axes.plot(sizes, seconds, **canvas.series_style(index))[0]
        for index, (label, seconds) in enumerate(times.items())
    }
    in_turn = times["communication alone"] + times["compute alone"]
    legend["one after the other"] = axes.plot(sizes, in_turn, "_--", color=canvas.INK, linewidth=1)[0]
    least, most = min(own.min() for own in times.values()), max(in_turn.max(), times["both at once"].max())
    canvas.decades_axis(axes, "y", least, most, canvas.round_time)
    axes.set_ylabel("time")
    return legend


def _draw_shares(axes: Axes, rows: pd.DataFrame) -> None:
    sizes, shares = rows["bytes"].to_numpy(float), rows["hidden_share"].to_numpy()
    errors = rows["hidden_share_error"].to_numpy()
    axes.vlines(sizes, (shares - errors).clip(0), (shares + errors).clip(max=1), color=canvas.GREY)
    axes.plot(sizes, shares, "o-", color=canvas.INK, markersize=4)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.set(ylim=(-0.04, 1.04), ylabel="share of the shorter side", title="Hidden")


def draw(profile: Profile) -> Chart | None:
    rows = overlaps(profile)
    rows = rows[rows["bytes"] > 0]
    if rows.empty:
        return None
    cases, omission = canvas.newest_panels(list(selection.groups(rows, selection.stored_columns(CASE))), 6)
    varied = selection.split_by_variety(rows, CASE[1:])[0]
    sheet = Sheet("Overlap", selection.shared_words(rows, CASE[1:]), selection.caution(rows), omission)
    all_axes = sheet.panels(2 * len(cases), 2, 3.4)
    for times, shares, (first, own) in zip(all_axes[::2], all_axes[1::2], cases, strict=True):
        legend = _draw_times(times, own.sort_values("bytes"))
        _draw_shares(shares, own.sort_values("bytes"))
        sheet.name_panel(times, selection.describe(first, ["name", *varied]))
        for axes in (times, shares):
            canvas.powers_of_two_axis(axes, own["bytes"].min(), own["bytes"].max(), units.size, 6)
            axes.set_xlabel("size")
    sheet.legend(legend)
    return sheet.chart(
        "With full overlap, both at once take as long as the longer side; with none, as long as one after",
        "the other. The hidden share has bars of two standard errors.",
    )
