#!/usr/bin/env python3
"""Times `plumbline report` on made-up profiles of 1,024 ranks, from start to exit.

Each has four collectives at 30 sizes with 100 samples on every rank, and a matrix of links with a slow node
and a slow pair. The exit status is 1 if a report takes 15 s or more.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np

PACKAGE_FOLDER = Path(__file__).resolve().parents[1] / "analysis"
sys.path.insert(0, str(PACKAGE_FOLDER))

from plumbline.records import ATTRIBUTES, TABLES, Array  # noqa: E402

RANKS = 1024
TARGET_SECONDS = 15
LINK_BYTES_PER_SECOND = 48e9
# Ranks on each host, and the partners that each rank sends to; None for every other rank.
CASES = {"sampled": (8, 32), "all-pairs": (8, None), "all-pairs-of-hosts": (1, None)}

random = np.random.default_rng(1)


def write_table(run: Any, name: str, count: int, /, **columns: Any) -> None:
    table = run.create_group(name)
    for column, kind in TABLES[name].items():
        values = np.asarray(
            columns.get(column, kind()), "S" if kind is str else "f8" if kind is float else "i8"
        )
        table.create_dataset(column, data=np.broadcast_to(values, count), compression="gzip", fletcher32=True)


def write_run(file: Any, name: str, per_host: int, members: Array, seconds: Array, /, **columns: Any) -> Any:
    """`seconds` is by measurement, rank and sample."""
    run = file["runs"].create_group(name)
    given = {
        "program": "commsbench",
        "command": "made up",
        "started": "2026-01-01T00:00:00Z",
        "state": "complete",
    }
    run.attrs.update({attribute: given.get(attribute, kind()) for attribute, kind in ATTRIBUTES.items()})
    write_table(
        run, "ranks", RANKS, host=[f"node{rank // per_host:04}" for rank in range(RANKS)], device="made up"
    )
    count, ranks, samples = seconds.shape
    median, p95, p99 = np.percentile(seconds.max(axis=1), [50, 95, 99], axis=1)
    columns |= {"median_seconds": median, "p95_seconds": p95, "p99_seconds": p99, "samples_per_rank": samples}
    columns |= {"rank_offset": np.arange(count) * ranks, "rank_count": ranks, "group_ranks": ranks}
    columns |= {"sample_offset": np.arange(count) * ranks * samples, "sample_count": ranks * samples}
    columns |= {"status": "ok", "statistic": "max_over_ranks", "timing_mode": "isolated", "data_type": "fp32"}
    write_table(run, "measurements", count, name=columns["operation"], device="made up", **columns)
    run["measurement_ranks"] = members.ravel()
    run.create_dataset("samples", data=seconds.ravel(), fletcher32=True)
    return run


def write_sweeps(file: Any, per_host: int) -> None:
    sizes = np.tile(8 << np.arange(30), 4)
    factors = np.repeat([2, 1, 1, 1], 30) * (RANKS - 1) / RANKS
    typical = 60e-6 + sizes * factors / (LINK_BYTES_PER_SECOND * per_host)
    seconds = typical[:, None, None] * (1 + random.exponential(0.03, (len(sizes), RANKS, 100)))
    columns = {"bytes": sizes, "shape": [f"bytes={size}" for size in sizes], "bus_factor": factors}
    columns["operation"] = np.repeat(["all_reduce", "all_gather", "reduce_scatter", "all_to_all"], 30)
    members = np.tile(np.arange(RANKS), len(sizes))
    write_run(
        file,
        "sweeps",
        per_host,
        members,
        seconds,
        family="collective",
        group_nodes=RANKS // per_host,
        **columns,
    )


def write_links(file: Any, per_host: int, partners: int | None) -> None:
    steps = np.arange(1, RANKS) if partners is None else per_host * (4 * np.arange(partners) + 1)
    sources = np.tile(np.arange(RANKS), len(steps))
    destinations = (sources + np.repeat(steps, RANKS)) % RANKS
    senders, receivers = sources // per_host, destinations // per_host
    rates = (
        LINK_BYTES_PER_SECOND * np.where(senders == receivers, 7, 1) * random.normal(1, 0.01, len(sources))
    )
    rates[(senders == 37) | (receivers == 37)] *= 0.8
    rates[(senders == 90) & (receivers == 11)] *= 0.6
    size = 128 << 20
    seconds = (size / rates)[:, None, None] * (1 + random.exponential(0.005, (len(rates), 2, 10)))
    variants = [f"window=1 from={one} to={other}" for one, other in zip(sources, destinations, strict=True)]
    columns = {
        "operation": "link",
        "family": "composite",
        "shape": f"bytes={size}",
        "bytes": size,
        "bus_factor": 1,
    }
    run = write_run(
        file, "links", per_host, np.stack([sources, destinations], 1), seconds, variant=variants, **columns
    )
    rows = np.arange(len(rates))
    write_table(run, "links", len(rows), measurement=rows, source_rank=sources, destination_rank=destinations)
    run.attrs.update(program="clusterbench accept", verdict="fail")
    hosts, reasons = (
        ["node0037", "node0090,node0011"],
        ["20% slow", "40% slow from node0090 to node0011 only"],
    )
    write_table(run, "suspects", 2, kind=["node", "link"], hosts=hosts, reason=reasons)
    figures = {
        "measured": [38.4e9, 28.8e9],
        "expected": LINK_BYTES_PER_SECOND,
        "unit": "B/s",
        "basis": "peers",
    }
    write_table(
        run, "checks", 2, name="link", outcome="fail", hosts=hosts, measurement=-1, suspect=[0, 1], **figures
    )


def time_report(profile: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "plumbline", "report", profile, "--output", profile.with_suffix(".html")]
    subprocess.run(list(map(str, command)), cwd=PACKAGE_FOLDER, check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append", help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the profiles and reports")
    options = parser.parse_args()
    slowest = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.case or CASES:
            profile = (options.keep or Path(scratch)).resolve() / f"{case}.h5"
            with h5py.File(profile, "w") as file:
                file.attrs.update(format="plumbline-profile", format_version=1)
                file.create_group("runs")
                write_sweeps(file, CASES[case][0])
                write_links(file, *CASES[case])
                links = len(file["runs/links/links/measurement"])
            seconds = statistics.median(time_report(profile) for _ in range(options.rounds))
            slowest = max(slowest, seconds)
            sizes = [file.stat().st_size / 1e6 for file in (profile, profile.with_suffix(".html"))]
            print(f"{case}: {links:,} links, {sizes[0]:.0f} MB, to {sizes[1]:.1f} MB in {seconds:.1f} s")
    return 0 if slowest < TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
