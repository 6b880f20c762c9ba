"""Prints a comparison as text."""

import itertools
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from plumbline import selection, units
from plumbline.comparison import REGRESSIONS

OUTCOMES = ["broken", "slower", "incomplete", "faster", "unclear", "same", "missing", "new"]
SETTING = ["data_type", "placement", "device", "threads", "timing_mode"]
MOST_ROWS = {"slower": 40, "faster": 10, "unclear": 5}
LISTED = ["incomplete", "broken"]
MOST_LISTED = 40
TEXT_WIDTH = 110


def summary(rows: pd.DataFrame, threshold: float) -> dict[str, Any]:
    counts = {outcome: int((rows["outcome"] == outcome).sum()) for outcome in OUTCOMES}
    return {
        "regressions": sum(counts[name] for name in REGRESSIONS),
        "threshold_share": threshold,
        "counts": counts,
    }


def _subject(row: dict[Any, Any], setting: list[str]) -> str:
    return units.printable(" ".join(filter(None, [selection.subject(row), selection.describe(row, setting)])))


def _pool_lines(rows: pd.DataFrame, setting: list[str]) -> Iterator[list[str]]:
    for first, _ in selection.groups(rows, ["pool", "pool_change_share"]):
        if first["pool"] == "kind":
            name = "all communication" if first["group_ranks"] else "all compute"
        else:
            half = f"the {first['pool']} half of " * (first["pool"] != "sweep")
            name = f"{half}{first['operation']} {selection.describe(first, setting)}".strip()
        figures = [units.change(first["pool_change_share"]), units.percent(first["pool_noise_share"])]
        yield ["", "", *figures, f"{units.printable(name)}, pooled"]


def _table(title: str, rows: pd.DataFrame, most_rows: int, setting: list[str]) -> Iterator[str]:
    lines = [["before", "after", "change", "noise", ""]]
    shows_alone = np.abs(np.log1p(rows["change_share"])) > np.log1p(rows["noise_share"])
    rows = rows.assign(is_pooled=(rows["outcome"] != "unclear") & ~shows_alone)
    lines += itertools.islice(_pool_lines(rows[rows["is_pooled"]], setting), most_rows)
    for row in selection.records(rows.head(most_rows)):
        times = [units.seconds(row[f"{side}_seconds"]) for side in ("before", "after")]
        subject = _subject(row, setting) + " *" * row["oversubscribed"]
        noise = "pooled" if row["is_pooled"] else units.percent(row["noise_share"])
        lines.append([*times, units.change(row["change_share"]), noise, subject])
    yield title
    for *figures, subject in lines:
        yield ("".join(f"{figure:>10}" for figure in figures) + "  " + subject).rstrip()
    if len(rows) > most_rows:
        yield f"  and {len(rows) - most_rows:,} more; --output FILE.csv lists all"
    yield ""


def _remarks(rows: pd.DataFrame, counts: dict[str, int], threshold: float) -> Iterator[str]:
    matched = rows[rows["change_share"].notna()]
    if len(matched):
        findable = max(threshold, matched[["noise_share", "pool_noise_share"]].min(axis=1).median())
        yield (
            f"The median change is {units.change(matched['change_share'].median())}, over "
            f"{units.counted(len(matched), 'measurement')}. "
            f"A typical one had to be {findable:.0%} slower to count, alone or with its pool."
        )
    if (matched[["before_runs", "after_runs"]].min(axis=1) == 1).any() and len(matched) > counts["same"]:
        yield (
            "A side with one run cannot show how runs differ, so on CPUs only large changes count. "
            "Three or more runs in each file find smaller ones."
        )
    if matched["oversubscribed"].any():
        yield "Some times, marked *, include waiting for CPUs that other ranks or programs also used."
    for verdict in selection.records(rows[(rows["family"] == "verdict") & ~rows["outcome"].isin(LISTED)]):
        yield f"Acceptance: {verdict['detail']}."
    if counts["missing"] or counts["new"]:
        yield f"Not compared: {counts['missing']:,} measured only before, and {counts['new']:,} only after."


def _list(outcome: str, rows: pd.DataFrame, setting: list[str]) -> Iterator[str]:
    yield outcome.capitalize()
    verdict_first = rows.sort_values("family", key=lambda own: own != "verdict", kind="stable")
    for row in selection.records(verdict_first.head(MOST_LISTED)):
        change = (
            ""
            if pd.isna(row["change_share"]) or outcome == "broken"
            else f" ({units.change(row['change_share'])})"
        )
        yield f"  {_subject(row, setting)}{change}: {units.printable(row['detail'])}"
    if len(rows) > MOST_LISTED:
        yield f"  and {len(rows) - MOST_LISTED:,} more; --output FILE.csv lists all"
    yield ""


def _conclusion(rows: pd.DataFrame, totals: dict[str, Any]) -> str:
    beyond = f"beyond the noise and the threshold of {100 * totals['threshold_share']:g}%"
    if totals["regressions"]:
        return f"{units.counted(totals['regressions'], 'regression')} {beyond}."
    if totals["counts"]["incomplete"]:
        return "The comparison is incomplete. Repeat it with three or more finished runs in each file."
    if unclear := int(((rows["outcome"] == "unclear") & (rows["change_share"] > 0)).sum()):
        slower = units.counted(unclear, "slower measurement")
        return f"No regression is shown, but noise could hide one in {slower}."
    return f"No regression {beyond}."


def text(rows: pd.DataFrame, threshold: float) -> str:
    totals = summary(rows, threshold)
    is_compared = ~rows["outcome"].isin(["missing", "new"]) & (rows["family"] != "verdict")
    setting = selection.split_by_variety(rows[is_compared], SETTING)[0]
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
    for outcome in LISTED:
        if len(own := rows[rows["outcome"] == outcome]):
            lines += _list(outcome, own, setting)
    lines += [textwrap.fill(remark, TEXT_WIDTH) for remark in _remarks(rows, totals["counts"], threshold)]
    return "\n".join([*lines, _conclusion(rows, totals), ""])
