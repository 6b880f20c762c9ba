"""A comparison for people to read."""

import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd

from plumbline import selection, units
from plumbline.comparison import REGRESSIONS

OUTCOMES = ["broken", "slower", "faster", "unclear", "same", "missing", "new"]
SETTING = ["data_type", "placement", "device", "threads", "timing_mode"]
MOST_ROWS = {"slower": 40, "faster": 10, "unclear": 5}
TEXT_WIDTH = 110


def summary(rows: pd.DataFrame, threshold: float) -> dict[str, Any]:
    counts = {outcome: int((rows["outcome"] == outcome).sum()) for outcome in OUTCOMES}
    return {
        "regressions": sum(counts[name] for name in REGRESSIONS),
        "threshold_share": threshold,
        "counts": counts,
    }


def _subject(row: dict[Any, Any], setting: list[str]) -> str:
    words = [
        row["name"],
        selection.short_shape(row["shape"]),
        row["variant"],
        selection.describe(row, setting),
    ]
    return units.printable(" ".join(filter(None, words)))


def _table(title: str, rows: pd.DataFrame, most_rows: int, setting: list[str]) -> Iterator[str]:
    lines = [["before", "after", "change", "noise", ""]]
    for row in selection.records(rows.head(most_rows)):
        times = [units.seconds(row[f"{side}_seconds"]) for side in ("before", "after")]
        subject = _subject(row, setting) + " *" * row["oversubscribed"]
        lines.append([*times, units.change(row["change_share"]), units.percent(row["noise_share"]), subject])
    yield title
    for *figures, subject in lines:
        yield ("".join(f"{figure:>10}" for figure in figures) + "  " + subject).rstrip()
    if len(rows) > most_rows:
        yield f"  and {len(rows) - most_rows:,} more; --output FILE.csv lists all"
    yield ""


def _remarks(rows: pd.DataFrame, counts: dict[str, int], threshold: float) -> Iterator[str]:
    matched = rows[rows["change_share"].notna()]
    if len(matched):
        findable = max(threshold, matched["noise_share"].median())
        yield (
            f"The median change is {units.change(matched['change_share'].median())}, over "
            f"{units.counted(len(matched), 'measurement')}. "
            f"A typical one had to be {findable:.0%} slower to count."
        )
    if (matched["before_runs"] + matched["after_runs"] == 2).any() and len(matched) > counts["same"]:
        yield (
            "One run on each side cannot show what differs from run to run, such as a busy neighbour. "
            "To be sure, run the benchmark three or more times into each file."
        )
    if matched["oversubscribed"].any():
        yield "Some times, marked *, include waiting for CPUs that other ranks or programs also used."
    if counts["missing"] or counts["new"]:
        yield f"Not compared: {counts['missing']:,} measured only before, and {counts['new']:,} only after."


def text(rows: pd.DataFrame, threshold: float) -> str:
    totals = summary(rows, threshold)
    setting = selection.split_by_variety(rows[~rows["outcome"].isin(["missing", "new"])], SETTING)[0]
    titles = {"faster": "Faster", "unclear": "Slower, but within the noise", "slower": "Slower"}
    lines: list[str] = []
    for outcome, title in titles.items():
        own = rows[(rows["outcome"] == outcome) & ((rows["change_share"] > 0) | (outcome == "faster"))]
        if len(own):
            lines += _table(
                title,
                own.sort_values("change_share", ascending=outcome == "faster"),
                MOST_ROWS[outcome],
                setting,
            )
    if broken := selection.records(rows[rows["outcome"] == "broken"].head(MOST_ROWS["slower"])):
        lines += [
            "Broken",
            *(f"  {_subject(row, setting)}: {units.printable(row['detail'])}" for row in broken),
            "",
        ]
    lines += [textwrap.fill(remark, TEXT_WIDTH) for remark in _remarks(rows, totals["counts"], threshold)]
    found = units.counted(totals["regressions"], "regression") if totals["regressions"] else "No regression"
    return "\n".join([*lines, f"{found} beyond the noise and the threshold of {100 * threshold:g}%.", ""])
