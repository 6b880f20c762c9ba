"""One run as columns of arrays, read from HDF5 and checked. docs/profile-format.md explains each column."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]

KEY = [
    *("operation", "shape", "data_type", "variant", "device"),
    *("threads", "timing_mode", "group_ranks", "group_nodes"),
]
TIMES = [f"{name}_seconds" for name in ("median", "min", "max", "mean", "deviation", "p95", "p99")]
SLICES = ["rank_offset", "rank_count", "sample_offset", "sample_count"]


def _typed(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


ATTRIBUTES = (
    _typed(str, "program command started")
    | _typed(float, "duration_seconds")
    | _typed(str, "notes state origin source verdict")
    | _typed(int, "revision")
)
TABLES = {
    "measurements": _typed(str, "operation shape data_type variant device")
    | {"threads": int, "timing_mode": str, "group_ranks": int, "group_nodes": int}
    | _typed(str, "family name pass sweep_point")
    | {"flops": int, "bytes": int, "bus_factor": float}
    | _typed(str, "status detail check")
    | {"oversubscribed": bool, "samples_per_rank": int}
    | dict.fromkeys(TIMES, float)
    | {"statistic": str, "stop_reason": str, "calls_per_sample": int}
    | dict.fromkeys(SLICES, int),
    "ranks": _typed(str, "host device_kind device device_uuid")
    | _typed(int, "memory_bytes threads")
    | _typed(str, "cpus nic topology"),
    "links": _typed(int, "measurement source_rank destination_rank rail round"),
    "overlaps": _typed(int, "communication_measurement compute_measurement together_measurement")
    | _typed(float, "communication_together_seconds compute_together_seconds")
    | _typed(int, "progress_polls"),
    "checks": _typed(str, "name outcome hosts component")
    | _typed(float, "measured expected")
    | _typed(str, "unit basis")
    | _typed(int, "measurement suspect"),
    "suspects": _typed(str, "kind hosts component reason"),
    "metrics": {"measurement": int, "rank": int, "name": str, "index": int, "value": float, "text": str},
    "versions": _typed(str, "name value"),
    "environment": _typed(str, "name value"),
    "documents": _typed(str, "name value"),
}


class DamageError(Exception):
    """The file contradicts the format, or itself."""


def _no_rows(columns: Mapping[str, type]) -> Columns:
    return {name: np.empty(0, object if kind is str else kind) for name, kind in columns.items()}


@dataclass
class Run:
    """With no arguments it is empty, which gives the types of every table's columns."""

    id: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Columns] = field(default_factory=lambda: {n: _no_rows(c) for n, c in TABLES.items()})
    measurement_ranks: Array = field(default_factory=lambda: np.empty(0, int))
    samples: Array = field(default_factory=lambda: np.empty(0, float))

    @property
    def measurements(self) -> Columns:
        return self.tables["measurements"]


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def _decoded(texts: Array) -> Array:
    """Decodes each stretch of equal texts once, since a link matrix has a million rows that are alike."""
    starts = np.flatnonzero(np.concatenate([[True], texts[1:] != texts[:-1]]))[: len(texts)]
    words = np.empty(len(starts), object)
    words[:] = texts[starts].tolist()
    if len(words) and isinstance(words[0], bytes):
        words[:] = [text.decode("utf-8", "backslashreplace") for text in words.tolist()]
    return np.repeat(words, np.diff(starts, append=len(texts)))


def _converted(values: Array, kind: type, path: str) -> Array:
    is_text = values.dtype.kind in "SU" or h5py.check_string_dtype(values.dtype) is not None
    if not (is_text if kind is str else values.dtype.kind in "iufb"):
        raise DamageError(f"{path} does not hold {'text' if kind is str else 'numbers'}")
    if (
        kind is int
        and values.dtype.kind == "f"
        and not np.all(np.isfinite(values) & (values == values.round()))
    ):
        raise DamageError(f"{path} does not hold whole numbers")
    return _decoded(values) if kind is str else values.astype(kind, copy=False)


def member(group: Any, name: str, kind: type) -> Any:
    """A link would let a file from elsewhere pull in others."""
    found = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(found, kind):
        raise DamageError(f"{group.name.rstrip('/')}/{name} is missing")
    return found


def _read_array(group: Any, name: str, kind: type) -> Array:
    dataset = member(group, name, h5py.Dataset)
    if dataset.ndim != 1 or dataset.external or dataset.is_virtual:
        raise DamageError(f"{dataset.name} is not a one-dimensional array inside the file")
    return _converted(dataset[()], kind, dataset.name)


def read_attribute(group: Any, name: str, kind: type) -> Any:
    path = f"the attribute {name} of {group.name}"
    values = np.ravel(group.attrs.get(name, []))
    if len(values) != 1:
        raise DamageError(f"{path} is missing")
    return kind(_converted(values, kind, path)[0])


def _read_table(run: Any, name: str) -> Columns:
    table = member(run, name, h5py.Group)
    columns = {column: _read_array(table, column, kind) for column, kind in TABLES[name].items()}
    if len({len(values) for values in columns.values()}) > 1:
        raise DamageError(f"the columns of {table.name} differ in length")
    return columns


def _check_slices(run: Run) -> None:
    rows = run.measurements
    for name, length in (("rank", len(run.measurement_ranks)), ("sample", len(run.samples))):
        offsets, counts = rows[f"{name}_offset"], rows[f"{name}_count"]
        if np.any((offsets < 0) | (counts < 0) | (offsets > length - counts)) or counts.sum() > length:
            raise DamageError(f"the measurements of run {run.id} take {name}s that it does not have")
    counts = rows["sample_count"]
    if np.any((counts != 0) & (counts != rows["rank_count"] * rows["samples_per_rank"].astype(float))):
        raise DamageError(f"a measurement of run {run.id} does not have samples_per_rank for each rank")


def _check_references(run: Run) -> None:
    limits = {name[:-1]: row_count(run.tables[name]) for name in ("measurements", "suspects", "ranks")}
    # An imported log may number ranks that it does not describe.
    limits["rank"] = limits["rank"] or np.iinfo(np.int64).max
    tables = {name: run.tables[name] for name in ("links", "overlaps", "checks", "metrics")}
    for table, columns in (tables | {"measurements": {"member_rank": run.measurement_ranks}}).items():
        for name, rows in columns.items():
            target = name.rpartition("_")[2]
            least = 0 if name.endswith("_rank") else -1
            if target in limits and len(wrong := rows[(rows < least) | (rows >= limits[target])]):
                raise DamageError(
                    f"the {table} of run {run.id} refer to {target} {wrong[0]}, which does not exist"
                )


def read_run(group: Any, run_id: str) -> Run:
    run = Run(run_id, {name: read_attribute(group, name, kind) for name, kind in ATTRIBUTES.items()})
    run.tables |= {
        name: _read_table(group, name) for name in TABLES if name in group or name == "measurements"
    }
    run.measurement_ranks = _read_array(group, "measurement_ranks", int)
    run.samples = _read_array(group, "samples", float)
    _check_slices(run)
    _check_references(run)
    # The file may keep the time of a row that gave wrong data. Nothing may be drawn or worked out from it.
    rows = run.measurements
    is_usable = (rows["status"] == "ok") & np.isfinite(rows["median_seconds"]) & (rows["median_seconds"] > 0)
    rows |= {name: np.where(is_usable, rows[name], np.nan) for name in TIMES}
    rows["sample_count"] = np.where(is_usable, rows["sample_count"], 0)
    return run
