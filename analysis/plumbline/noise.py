"""How far a time can move between runs by chance. docs/analysis.md has the rates of error that result."""

import functools
from dataclasses import dataclass

import numpy as np

from plumbline.records import Array

# All spreads are standard deviations of a time's logarithm, and so about a share of the time.
WINDOWS = 5
NEIGHBOURS = 11
LEAST_SPREAD = 0.005
SPREAD_WITHOUT_SAMPLES = 0.02
# The degrees of freedom that are assumed for a spread estimated from a single run.
DEGREES_OF_ONE_RUN = 12
ALLOWED_DEVIATIONS = 2
LEAST_STEPS = 8
DEVIATIONS_PER_MEDIAN = 1.4826


def drift_variance(series: Array) -> Array:
    """The variance of the medians of successive windows of each series.

    Samples are correlated, and a drift does not average out. So this is not divided by their number.
    """
    if series.shape[1] < 2:
        return np.full(len(series), np.nan)
    logarithms = np.log(np.maximum(series, np.finfo(float).tiny))
    windows = np.array_split(logarithms, min(WINDOWS, series.shape[1]), axis=1)
    variance: Array = np.var([np.median(window, axis=1) for window in windows], axis=0, ddof=1)
    return variance


@functools.lru_cache(maxsize=256)
def _student_quantile(tail_share: float, degrees: int) -> float:
    """NumPy has no t distribution. Where t is √degrees cot(angle), the density is sin(angle)^(degrees-1)."""
    edges = np.geomspace(1e-10, np.pi / 2, 20_000)
    areas = np.cumsum(np.sin((edges[1:] + edges[:-1]) / 2) ** (degrees - 1) * np.diff(edges))
    return float(np.sqrt(degrees) / np.tan(np.interp(2 * tail_share * areas[-1], areas, edges[1:])))


def student_quantile(tail_share: float, degrees: Array) -> Array:
    """The degrees of freedom are rounded down, which makes the quantile conservative."""
    distinct, positions = np.unique(np.clip(degrees + 1e-9, 1, 100).astype(int), return_inverse=True)
    quantiles: Array = np.array([_student_quantile(tail_share, own) for own in distinct.tolist()])[positions]
    return quantiles


def _with_neighbours(variances: Array, seconds: Array) -> Array:
    """A row can be steady by luck, so it takes at least the mean of the rows of about its own duration."""
    order = np.argsort(seconds, kind="stable")
    totals, counts = (
        np.convolve(own[order], np.ones(NEIGHBOURS))[NEIGHBOURS // 2 :][: len(order)]
        for own in (np.nan_to_num(variances), np.isfinite(variances))
    )
    pooled = np.empty(len(variances))
    pooled[order] = totals / np.maximum(counts, 1)
    either: Array = np.fmax(variances, pooled)
    return either


def _scatter(changes: Array, sweeps: Array, seconds: Array) -> float:
    """How much the changes of a sweep's adjacent sizes disagree. A real change moves them together."""
    order = np.lexsort((seconds, sweeps))
    steps = np.diff(changes[order])[np.diff(sweeps[order]) == 0]
    return (
        float(DEVIATIONS_PER_MEDIAN * np.median(np.abs(steps)) / np.sqrt(2))
        if len(steps) >= LEAST_STEPS
        else 0
    )


@dataclass(frozen=True)
class Timings:
    """The measurements that both sides timed. Each array has a row for each."""

    before: Array
    """The logarithm of the time, with a column for each run, and NaN where that run lacks it."""
    after: Array
    drift: Array
    """The variance within a run, or NaN without samples."""
    assumed_spread: Array
    """The spread between runs that is assumed when there are too few runs to measure it."""
    kinds: Array
    """0 for compute, and 1 for communication."""
    sweeps: Array
    """Each row's sweep, numbered from 0. A sweep is one operation in one setting."""


class Changes:
    """Each measurement's change, taken alone."""

    def __init__(self, timings: Timings) -> None:
        self.timings = timings
        sides = timings.before, timings.after
        old, new = (np.nanmean(side, axis=1) for side in sides)
        runs = np.array([np.isfinite(side).sum(axis=1) for side in sides])
        self.change: Array = new - old
        self.duration: Array = new + old
        self.repeats: Array = runs.sum(axis=0) - 2
        self.is_unrepeated: Array = runs.min(axis=0) == 1
        # The deviation of a change, over that of one run.
        self.scale: Array = np.sqrt((1 / runs).sum(axis=0))
        # Each run's departure from its side's mean. Their squares add up to the variance of the change.
        departures = np.nan_to_num(np.hstack([timings.before - old[:, None], timings.after - new[:, None]]))
        self.departures: Array = departures * (self.scale / np.sqrt(np.maximum(self.repeats, 1)))[:, None]
        self.drift: Array = np.fmax(
            np.nan_to_num(timings.drift, nan=SPREAD_WITHOUT_SAMPLES**2), LEAST_SPREAD**2
        )
        self.allowance: Array = ALLOWED_DEVIATIONS * timings.assumed_spread * self.scale
        self.error, self._degrees = self._errors()

    def _errors(self) -> tuple[Array, Array]:
        between = np.where(self.repeats > 0, (self.departures**2).sum(axis=1) / self.scale**2, np.nan)
        errors, neighbours = np.empty((2, len(between)))
        for kind in np.unique(self.timings.kinds):
            own = self.timings.kinds == kind
            spreads = [
                _with_neighbours(variances[own], self.duration[own]) for variances in (self.drift, between)
            ]
            scatter = _scatter(self.change[own], self.timings.sweeps[own], self.duration[own])
            errors[own] = np.maximum(np.sqrt(np.fmax(*spreads)) * self.scale[own], scatter)
            neighbours[own] = min(own.sum(), NEIGHBOURS)
        # Neighbours share much of their noise, so all of them are worth no more than the row's own repeats.
        degrees = self.repeats * (1 + (neighbours - 1) / (NEIGHBOURS - 1))
        return errors, np.where(self.is_unrepeated, DEGREES_OF_ONE_RUN, degrees)

    def noise(self, false_alarm_share: float) -> Array:
        """The least change that is not put down to chance. Bonferroni's correction holds for any correlation.

        The allowance counts once for the whole run's offset, and once for the row's own.
        """
        quantiles = student_quantile(false_alarm_share / max(len(self.change), 1), self._degrees)
        least: Array = quantiles * self.error + 2 * self.allowance * self.is_unrepeated
        return least
