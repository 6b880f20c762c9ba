"""Takes a run's flat array of samples apart."""

from collections.abc import Iterator

import numpy as np

from plumbline.records import Array, Columns, Run


def sample_columns(run: Run) -> Columns:
    rows = run.measurements
    counts = rows["sample_count"]
    measurement = np.repeat(np.arange(len(counts)), counts)
    position = np.arange(len(measurement)) - (np.cumsum(counts) - counts)[measurement]
    member, sample = np.divmod(position, rows["samples_per_rank"][measurement])
    return {
        "measurement": measurement,
        "rank": run.measurement_ranks[rows["rank_offset"][measurement] + member],
        "sample": sample,
        "seconds": run.samples[rows["sample_offset"][measurement] + position],
    }


def headline_series(run: Run, measurements: Array) -> Iterator[tuple[Array, Array]]:
    """The series whose median is each measurement's time, in batches of one length.

    Yields positions in `measurements`, and a row of seconds for each. Those without samples are left out.
    """
    rows = run.measurements
    kept = np.flatnonzero(rows["sample_count"][measurements] > 0)
    ranks, lengths = (rows[name][measurements[kept]] for name in ("rank_count", "samples_per_rank"))
    is_of_one_rank = rows["statistic"][measurements[kept]] == "slowest_rank"
    kinds = 2 * (lengths * (ranks.max(initial=0) + 1) + ranks) + is_of_one_rank
    for kind, first in zip(*np.unique(kinds, return_index=True), strict=True):
        batch = kept[kinds == kind]
        within = np.arange(ranks[first] * lengths[first]).reshape(ranks[first], lengths[first])
        seconds = run.samples[rows["sample_offset"][measurements[batch], None, None] + within]
        if is_of_one_rank[first]:
            yield batch, seconds[np.arange(len(batch)), np.median(seconds, axis=2).argmax(axis=1)]
        else:
            yield batch, seconds.max(axis=1)
