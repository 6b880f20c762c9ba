"""Chooses among several runs of a measurement, and finds where they disagree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from plumbline.profile import Profile
from plumbline.records import KEY

# Healthy runs of one measurement seldom differ by more. The planner reports conflicts at the same ratio.
REPEATABLE_RATIO = 1.25


def most_reliable(profile: Profile, rows: pd.DataFrame, key: Sequence[str]) -> pd.DataFrame:
    """Keeps each key's best timings: those with CPUs to themselves, and then those of complete runs."""
    rows = rows[rows["median_seconds"].notna()]
    unfinished = profile.runs.loc[profile.runs["state"] != "complete", "run"]
    flaws = 2 * rows["oversubscribed"] + rows["run"].isin(unfinished)
    return rows[flaws == flaws.groupby([rows[name] for name in key]).transform("min")]


def preferred(profile: Profile, rows: pd.DataFrame, key: Sequence[str] = KEY) -> pd.DataFrame:
    """One most reliable row for each key: the newest that was measured, or else the median log.

    A log's date is that of its import, which says nothing. `conflict_ratio` is the slowest of the key's
    most reliable runs over the fastest, or NaN if they agree.
    """
    rows = most_reliable(profile, rows, key)
    keys = rows.groupby(list(key), sort=False).ngroup()
    seconds = rows["median_seconds"]
    of_runs = seconds.groupby([keys, rows["run"]]).transform("median").groupby(keys)
    ratios = of_runs.transform("max") / of_runs.transform("min")
    rows = rows.assign(conflict_ratio=ratios.where(ratios > REPEATABLE_RATIO))
    is_imported = rows["run"].isin(profile.runs.loc[profile.runs["origin"] == "imported", "run"])
    # Of two middle values, the slower is taken.
    is_median = seconds.groupby(keys).rank("first") == seconds.groupby(keys).transform("size") // 2 + 1
    order = np.lexsort((is_median & is_imported, ~is_imported))
    return rows.iloc[np.sort(order[~keys.iloc[order].duplicated(keep="last").to_numpy()])]


def conflicts(profile: Profile, rows: pd.DataFrame) -> pd.DataFrame:
    """The preferred rows on which runs disagree, worst first, with the fastest and slowest run and time."""
    chosen = preferred(profile, rows).dropna(subset=["conflict_ratio"])
    times = most_reliable(profile, rows, KEY).groupby([*KEY, "run"])["median_seconds"].median().sort_values()
    for end, ordered in (("fastest", times), ("slowest", times.iloc[::-1])):
        own = ordered.reset_index().drop_duplicates(KEY)
        chosen = chosen.merge(own.rename(columns={"run": f"{end}_run", "median_seconds": f"{end}_seconds"}))
    return chosen.sort_values("conflict_ratio", ascending=False, kind="stable")
