"""Changes that are too small to show in any one measurement, but that many share.

The rows of a run share that run's noise, so they are not independent evidence. A pool is therefore reduced to
one weighted mean for each run, and Student's test is made on those, with the runs' degrees of freedom. That
holds however the rows are correlated: noise that they share stays whole, and only the rest averages out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plumbline import noise
from plumbline.noise import Changes
from plumbline.records import Array

# The 5% of false alarms, divided among single rows and the three extents of a pool.
ALARMS_OF_ROWS = 0.015
ALARMS_OF_POOLS = {"kind": 0.015, "sweep": 0.01, "half": 0.01}
# A row with less than this fraction of the mean weight is judged alone, and not by its pool.
LEAST_WEIGHT_SHARE = 0.1


@dataclass(frozen=True)
class Evidence:
    """Each row's own change and noise, and those of the pool that best supports that change."""

    change: Array
    noise: Array
    pool: Array
    """Its extent: `kind`, `sweep`, or the sweep's `shorter` or `longer` half. Empty for none."""
    pool_change: Array
    pool_noise: Array
    pool_allowance: Array
    """The part of that noise that is assumed."""
    least_change: float
    """The threshold, as a logarithm."""

    def outcomes(self) -> dict[str, Array]:
        """A mask for each outcome, in order of precedence. Rows in none of them are `same`."""
        least = self.least_change
        matters = np.abs(self.change) > least
        together = self.pool_change * np.sign(self.change)
        is_shown = matters & (
            (np.abs(self.change) > self.noise) | (together > np.maximum(self.pool_noise, least))
        )
        is_likely = together > np.maximum(self.pool_noise - self.pool_allowance / 2, least)
        return {
            "slower": is_shown & (self.change > 0),
            "faster": is_shown,
            "incomplete": matters & is_likely & (self.change > 0),
            "unclear": matters,
        }


def _divisions(rows: Changes) -> Iterator[tuple[Array, Array, float]]:
    """Each way to divide the rows: their pools' numbers and extents, and its share of false alarms."""
    kinds, sweeps = (2 * own + rows.is_unrepeated for own in (rows.timings.kinds, rows.timings.sweeps))
    for extent, pools in (("kind", kinds), ("sweep", sweeps)):
        yield pools, np.full(len(pools), extent, object), ALARMS_OF_POOLS[extent]
    # Latency moves a sweep's short times, and bandwidth its long ones.
    sizes = np.bincount(sweeps)
    places = np.argsort(np.lexsort((rows.duration, sweeps))) - (np.cumsum(sizes) - sizes)[sweeps]
    is_longer = 2 * places >= sizes[sweeps]
    yield 2 * sweeps + is_longer, np.where(is_longer, "longer", "shorter"), ALARMS_OF_POOLS["half"]


def _pool(rows: Changes, pools: Array, false_alarm_share: float) -> Array:
    """Each row's pool's change, noise and allowance; NaN if the row has too little weight in its pool."""
    # Weights from the drift within runs know nothing of the change, and so cannot favour one by chance.
    weights = 1 / rows.drift
    weights /= np.bincount(pools, weights)[pools]
    sizes = np.bincount(pools)

    def mean(values: Array) -> Array:
        means: Array = np.bincount(pools, weights * values)[pools]
        return means

    tail_share = false_alarm_share / max(int((sizes > 1).sum()), 1)
    between = np.sqrt(sum(mean(run) ** 2 for run in rows.departures.T))
    between = np.maximum(between, noise.LEAST_SPREAD * mean(rows.scale))
    measured = noise.student_quantile(tail_share, mean(rows.repeats)) * between
    # One run cannot show how much of its rows' noise they share, so all of it is taken to be shared.
    allowance = mean(rows.allowance) * (1 + np.sqrt(mean(weights)))
    quantile = noise.student_quantile(tail_share, np.array([noise.DEGREES_OF_ONE_RUN]))
    assumed = quantile * mean(rows.error) + allowance
    # With two runs a side t is huge, and a second run must not hide what one would have shown.
    measured = np.where(allowance > 0, np.minimum(measured, assumed), measured)
    least = np.where(rows.is_unrepeated, assumed, measured)
    has_say = (sizes[pools] > 1) & (weights * sizes[pools] >= LEAST_WEIGHT_SHARE)
    return np.where(has_say, [mean(rows.change), least, allowance * rows.is_unrepeated], np.nan)


def weigh(timings: noise.Timings, threshold: float) -> Evidence:
    # The tolerance keeps rounding from making a change at a threshold of 0.
    least = float(np.log1p(threshold)) + 1e-12
    rows = Changes(timings)
    count = len(rows.change)
    extents, best, margins = np.full(count, "", object), np.full((3, count), np.nan), np.full(count, -np.inf)
    for pools, own_extents, false_alarm_share in _divisions(rows):
        figures = _pool(rows, pools, false_alarm_share)
        # A pool must pass the threshold too, however little noise it has.
        margin = figures[0] * np.sign(rows.change) - np.maximum(figures[1], least)
        is_better = margin > margins
        extents[is_better], margins[is_better] = own_extents[is_better], margin[is_better]
        best[:, is_better] = figures[:, is_better]
    return Evidence(rows.change, rows.noise(ALARMS_OF_ROWS), extents, best[0], best[1], best[2], least)
