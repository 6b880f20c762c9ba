"""Two profiles, measurement by measurement."""

import numpy as np
import pandas as pd

from plumbline import noise
from plumbline.errors import InputError
from plumbline.profile import Profile
from plumbline.records import KEY

USUAL_THRESHOLD = 0.05
# A log's mean over ranks is not our median of the slowest, though the key may be the same.
MATCH = [*KEY, "statistic"]
FAULTS = ["wrong_data", "timed_out"]
REGRESSIONS = ["broken", "slower"]


def _compared_rows(profile: Profile) -> pd.DataFrame:
    """Probes are too brief to judge, and a total only repeats its terms."""
    rows = profile.measurements
    is_judged = rows["median_seconds"].notna() | rows["status"].isin(FAULTS)
    rows = rows[is_judged & (rows["family"] != "probe") & (rows["statistic"] != "sum_of_rows")]
    # A profile repeats an operation in rounds only while time allows, and it stays the same measurement.
    timed_once = np.where(rows["family"] == "collective", "max_over_ranks", "slowest_rank")
    is_repeated = rows["statistic"] == "mean_over_rounds"
    return rows.assign(statistic=np.where(is_repeated, timed_once, rows["statistic"]))


def _without_old_runs(after: pd.DataFrame, before: pd.DataFrame) -> pd.DataFrame:
    """The later file may still hold the earlier one's runs, which would dilute a change."""
    figures = ["measurement", "median_seconds", "status"]

    def is_unchanged(run: str) -> bool:
        old, new = (rows.loc[rows["run"] == run, figures].reset_index(drop=True) for rows in (before, after))
        return old.equals(new)

    is_old = after["run"].isin([run for run in set(before["run"]) & set(after["run"]) if is_unchanged(run)])
    return after if is_old.all() else after[~is_old]


def _summarize(profile: Profile, rows: pd.DataFrame, keys: int) -> pd.DataFrame:
    """A row for each value of `key`, over the runs that timed it."""
    faults = rows[rows["status"].isin(FAULTS)].drop_duplicates("key", keep="last").set_index("key")
    rows = rows[rows["median_seconds"].notna()]
    rows = rows[rows["oversubscribed"] == rows.groupby("key")["oversubscribed"].transform("min")]
    within = profile.summarize_samples(rows, noise.drift_variance)
    figures = rows[["key", "run"]].assign(
        level=np.log(rows["median_seconds"]), within=within, shared=rows["oversubscribed"].astype(float)
    )
    runs = figures.groupby(["key", "run"]).mean().groupby("key")
    summary = runs.mean().assign(runs=runs.size(), squares=runs["level"].var(ddof=0) * runs.size())
    summary = summary.reindex(range(keys)).fillna({"runs": 0, "squares": 0, "shared": 0})
    return summary.assign(
        fault=faults["status"].reindex(range(keys)), detail=faults["detail"].reindex(range(keys))
    )


def _nothing_in_common(before: pd.DataFrame, after: pd.DataFrame) -> InputError:
    reason = "one of them has none" if before.empty or after.empty else "they differ in several ways"
    for name in MATCH if len(before) and len(after) else []:
        if not set(before[name]) & set(after[name]):
            reason = f"their {name} differs, such as '{before[name].iloc[0]}' and '{after[name].iloc[0]}'"
            break
    return InputError(f"the profiles have no measurement in common: {reason}; run the same command for both")


def compare(before: Profile, after: Profile, *, threshold: float = USUAL_THRESHOLD) -> pd.DataFrame:
    """A row for each measurement of either profile. The runs of a profile count as repeats.

    `outcome` is `slower` or `faster` for a change beyond both the threshold and the noise, `unclear` for one
    beyond the threshold alone, `same`, `broken` for new wrong data or a time-out, `missing` or `new`.
    """
    if not 0 <= threshold < np.inf:
        raise InputError(f"the threshold is {threshold:g}; give a share from 0 up, such as 0.1 for 10%")
    old_rows = _compared_rows(before)
    new_rows = _without_old_runs(_compared_rows(after), old_rows)
    named = [*MATCH, "name", "family"]
    both = pd.concat([old_rows[named], new_rows[named]], ignore_index=True)
    keys = both.groupby(MATCH, sort=False).ngroup().to_numpy()
    rows = both.iloc[np.unique(keys, return_index=True)[1]].reset_index(drop=True)
    old = _summarize(before, old_rows.assign(key=keys[: len(old_rows)]), len(rows))
    new = _summarize(after, new_rows.assign(key=keys[len(old_rows) :]), len(rows))

    change = new["level"] - old["level"]
    is_broken = new["fault"].notna() & old["fault"].isna()
    if not (change.notna() | is_broken).any():
        raise _nothing_in_common(old_rows, new_rows)
    rows = rows.assign(
        before_seconds=np.exp(old["level"]),
        after_seconds=np.exp(new["level"]),
        before_runs=old["runs"].astype(int),
        after_runs=new["runs"].astype(int),
    )
    degrees = old["runs"] + new["runs"] - 2
    evidence = rows.assign(
        kind=rows["group_ranks"] > 0,
        is_cpu_kernel=rows["threads"] > 0,
        change=change,
        within=pd.concat([old["within"], new["within"]], axis=1).mean(axis=1),
        between=(old["squares"] + new["squares"]) / degrees.where(degrees > 0),
    )[change.notna()]
    least = pd.Series(noise.least_changes(evidence), evidence.index).reindex(rows.index)
    # The tolerance keeps rounding from making a change at a threshold of 0.
    matters = change.abs() > np.log1p(threshold) + 1e-12
    outcomes = {
        "broken": is_broken,
        "missing": old["level"].notna() & new["level"].isna(),
        "new": old["level"].isna(),
        "slower": matters & (change > least),
        "faster": matters & (change < -least),
        "unclear": matters,
    }
    rows = rows.assign(
        change_share=np.expm1(change),
        noise_share=np.expm1(least.clip(upper=100)),
        outcome=np.select([own.to_numpy() for own in outcomes.values()], list(outcomes), "same"),
        oversubscribed=(old["shared"] + new["shared"]) > 0,
        detail=(new["fault"].fillna("") + ": " + new["detail"].fillna("")).where(is_broken, ""),
    )
    return rows[is_broken | old["level"].notna() | new["level"].notna()].reset_index(drop=True)
