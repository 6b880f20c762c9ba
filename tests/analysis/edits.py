"""Changes to a real profile with plain h5py, for what one small machine cannot measure."""

import contextlib

import h5py
import numpy as np


@contextlib.contextmanager
def only_run(file):
    with h5py.File(file, "r+") as profile:
        (run,) = profile["runs"].values()
        yield run


def texts(dataset):
    return list(dataset.asstr()[:])


def put(run, table, **columns):
    """Replaces these columns, or makes the table."""
    group = run.require_group(table)
    for name, values in columns.items():
        group.pop(name, None)
        is_text = isinstance(values[0], str)
        group.create_dataset(name, data=values, dtype=h5py.string_dtype() if is_text else None)


def put_cell(run, table, column, row, value):
    values = texts(run[table][column]) if isinstance(value, str) else list(run[table][column][:])
    values[row] = value
    put(run, table, **{column: values})


def set_samples(run, row, seconds):
    """The same series on every rank, and its median."""
    table = run["measurements"]
    start, count = table["sample_offset"][row], table["sample_count"][row]
    series = np.resize(seconds, table["samples_per_rank"][row])
    run["samples"][start : start + count] = np.resize(series, count)
    table["median_seconds"][row] = np.median(series)


def add_copy(file, source, name, started):
    """The source's run again, under another id."""
    with h5py.File(file, "r+") as profile, h5py.File(source) as other:
        (run,) = other["runs"].values()
        other.copy(run, profile["runs"], name)
        profile["runs"][name].attrs["started"] = started
