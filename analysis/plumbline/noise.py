"""How far a time can move between runs by chance. docs/analysis.md has the rates of error that result."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from plumbline.records import Array

# All spreads are standard deviations of a time's logarithm, and so about a share of the time.
FALSE_ALARM_SHARE = 0.05
STRETCHES = 5
NEIGHBOURS = 11
LEAST_SPREAD = 0.005
SPREAD_WITHOUT_SAMPLES = 0.02
# What a spread that rests on no repeated run is trusted to be worth.
DEGREES_OF_ONE_RUN = 12
LEAST_DEGREES = STRETCHES - 1
# A CPU's clock, and the other thread on its core, can hold a whole run back without showing in its samples.
LEAST_CHANGE_OF_ONE_CPU_RUN = 0.35
LEAST_STEPS = 8
DEVIATIONS_PER_MEDIAN = 1.4826


def drift_variance(series: Array) -> Array:
    """Of the medians of successive stretches of each series.

    Samples are correlated, and a drift does not average out. So this is not divided by their number.
    """
    if series.shape[1] < 2:
        return np.full(len(series), np.nan)
    logarithms = np.log(np.maximum(series, np.finfo(float).tiny))
    stretches = np.array_split(logarithms, min(STRETCHES, series.shape[1]), axis=1)
    variance: Array = np.var([np.median(stretch, axis=1) for stretch in stretches], axis=0, ddof=1)
    return variance


def student_quantile(tail_share: float, degrees: Array) -> Array:
    """Through the normal quantile, since NumPy has no t distribution. It is within 5% from 4 degrees on."""
    normal = -NormalDist().inv_cdf(tail_share)
    quantile: Array = np.sqrt(degrees * np.expm1(normal**2 * (degrees - 1.5) / (degrees - 1) ** 2))
    return quantile


def _with_neighbours(variances: Array, seconds: Array) -> Array:
    """A row can be steady by luck, so it takes at least the mean of the rows of about its own duration."""
    order = np.argsort(seconds, kind="stable")
    pooled = np.empty(len(variances))
    pooled[order] = pd.Series(variances[order]).rolling(NEIGHBOURS, center=True, min_periods=1).mean()
    either: Array = np.fmax(variances, pooled)
    return either


def _scatter(changes: Array, operations: Array, seconds: Array) -> float:
    """How much the changes of an operation's adjacent sizes disagree. A real change moves them together."""
    order = np.lexsort((seconds, operations))
    steps = np.diff(changes[order])[np.diff(operations[order]) == 0]
    return (
        float(DEVIATIONS_PER_MEDIAN * np.median(np.abs(steps)) / np.sqrt(2))
        if len(steps) >= LEAST_STEPS
        else 0
    )


def least_changes(rows: pd.DataFrame) -> Array:
    """The least change in each time's logarithm that is not put down to chance.

    A row has its `kind` of work and `operation`, `before_seconds`, the `change`, `before_runs` and
    `after_runs`, `is_cpu_kernel`, and the variances `within` and `between` runs, which may be NaN.
    """
    errors, pooled_rows = np.empty((2, len(rows)))
    for positions in rows.groupby("kind").indices.values():
        own = rows.iloc[positions]
        seconds = own["before_seconds"].to_numpy()
        within, between = (_with_neighbours(own[name].to_numpy(), seconds) for name in ("within", "between"))
        least = np.where(own["within"].isna(), SPREAD_WITHOUT_SAMPLES, LEAST_SPREAD) ** 2
        variance = np.fmax(np.fmax(within, between), least)
        weight = (1 / own["before_runs"] + 1 / own["after_runs"]).to_numpy()
        scatter = _scatter(own["change"].to_numpy(), pd.factorize(own["operation"])[0], seconds)
        errors[positions] = np.maximum(np.sqrt(variance * weight), scatter)
        pooled_rows[positions] = min(len(own), NEIGHBOURS)
    repeats = (rows["before_runs"] + rows["after_runs"] - 2).to_numpy()
    # With few neighbours to pool, the deviation between runs rests on the row's own few repeats.
    degrees = np.clip(repeats * pooled_rows, LEAST_DEGREES, DEGREES_OF_ONE_RUN + repeats)
    degrees[repeats == 0] = DEGREES_OF_ONE_RUN
    # Bonferroni's correction, which holds however the rows are correlated.
    changes = errors * student_quantile(FALSE_ALARM_SHARE / max(len(rows), 1), degrees)
    is_unrepeated = rows["is_cpu_kernel"] & (repeats == 0)
    return np.where(is_unrepeated, np.maximum(changes, np.log1p(LEAST_CHANGE_OF_ONE_CPU_RUN)), changes)
