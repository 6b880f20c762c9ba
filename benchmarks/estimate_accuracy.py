#!/usr/bin/env python3
"""Leaves measurements out, estimates them from the rest, and prints the errors as mean / worst.

Build first: cmake --build build --target planner estimate_probe
"""

import argparse
import math
from collections import defaultdict
from pathlib import Path

from estimate_trials import Row, Trial, errors_text, print_table, rows_of, score

MIB = 1 << 20
RANGES = 4
DEVICE_BY_PREFIX = {"v100": "V100", "mi250x": "MI250X"}

# The network is each site's own. Log 08 does not state its NICs, so the catalogue's stand.
NCCL_CLUSTERS: dict[str, dict[str, object]] = {
    "01": {"device": "A100-40GB"},
    "02": {"device": "A100-40GB"},
    "03": {"device": "V100-16GB", "devices_per_node": 4, "node_gbps": 200},
    "04": {"device": "A100-40GB", "node_gbps": 400},
    "05": {"device": "H100", "node_gbps": 1600},
    "06": {"device": "GB200"},
    "07": {"device": "B200"},
    "08": {"device": "B200"},
}
TRAINING_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "sendrecv")


def work(row: Row) -> float:
    return float(row["flops"] or row["bytes"])


def nearest_scaled(row: Row, known: list[Row]) -> float:
    def sizes(of: Row) -> list[float]:
        return [math.log(int(piece.split("=")[1])) for piece in of["shape"].split()]

    wanted = sizes(row)
    nearest = min(
        known, key=lambda other: sum(abs(a - b) for a, b in zip(wanted, sizes(other), strict=False))
    )
    return float(nearest["seconds"]) * work(row) / work(nearest)


def interpolated(row: Row, known: list[Row]) -> float:
    """The rate, on a straight line between the nearest amounts of work."""
    below = max(
        (other for other in known if work(other) <= work(row)), key=work, default=min(known, key=work)
    )
    above = min((other for other in known if work(other) > work(row)), key=work, default=below)
    position = (work(row) - work(below)) / (work(above) - work(below)) if work(above) > work(below) else 0
    rate: float = (1 - position) * work(below) / below["seconds"] + position * work(above) / above["seconds"]
    return work(row) / rate


def leaving_out(rows: list[Row], parts: int | None) -> list[Trial]:
    """Each row, or each of `parts` ranges of work, in turn, of the operations with four rows or more."""
    by_operation: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=work):
        by_operation[row["operation"]].append(row)
    trials = []
    for family in (family for family in by_operation.values() if len(family) >= RANGES):
        count = parts or len(family)
        for part in range(count):
            start, stop = part * len(family) // count, (part + 1) * len(family) // count
            trials.append(Trial(family[:start] + family[stop:], family[start:stop]))
    return trials


def report_kernels(sets: dict[str, tuple[str, list[Row]]]) -> None:
    for title, parts in (("Each row left out", None), ("Each quarter left out", RANGES)):
        table = []
        for name, (device, rows) in sets.items():
            if trials := leaving_out(rows, parts):
                asked = [(row, trial.known) for trial in trials for row in trial.asked]
                plain = [
                    errors_text([abs(method(row, known) / row["seconds"] - 1) for row, known in asked])
                    for method in (interpolated, nearest_scaled)
                ]
                table.append([name, str(len(asked)), *plain, *score(trials, device=device)])
        print_table([title, "Rows", "Interpolation", "Nearest, scaled", "Plumbline", "Range held"], table)


def report_catalogue(sets: dict[str, tuple[str, list[Row]]]) -> None:
    table = []
    for name, (device, rows) in sets.items():
        # Below this, a log's host clock shows mostly its own overhead.
        large = [row for row in rows if row["seconds"] > 300e-6 and row["flops"]]
        if device != "cpu" and large:
            table.append([name, str(len(large)), *score([Trial([], large)], device=device)])
    print_table(["Catalogue alone, above 0.3 ms", "Rows", "Error", "Range held"], table)


def report_collectives(folder: Path) -> None:
    logs = {}
    for number in NCCL_CLUSTERS:
        file = next(folder.glob(f"{number}-*.log"))
        rows = rows_of(file, *(["--nodes", "360"] if number == "06" else []))
        logs[file.stem] = [row for row in rows if row["operation"] in TRAINING_COLLECTIVES]
    table = []
    for name, rows in logs.items():
        cluster = NCCL_CLUSTERS[name[:2]]
        large = [row for row in rows if row["bytes"] >= 16 * MIB]
        table.append(
            [name, *score(leaving_out(rows, None), **cluster), *score([Trial([], large)], **cluster)]
        )
    print_table(["Log", "Each size left out", "Range held", "Catalogue, from 16 MiB", "Range held"], table)

    for name, rows in logs.items():
        kinds = [kind for kind in TRAINING_COLLECTIVES if any(row["operation"] == kind for row in rows)]
        if len(kinds) < 2:
            continue
        table = []
        for kind in kinds:
            known = [row for row in rows if row["operation"] == kind]
            cells = []
            for other in kinds:
                asked = [row for row in rows if row["operation"] == other and row["bytes"] >= 256 * MIB]
                error, held = score([Trial(known, asked)], **NCCL_CLUSTERS[name[:2]])
                cells.append("" if other == kind else f"{error.split()[0]} ({held.split()[0]})")
            table.append([f"from {kind}", *cells])
        print_table([f"{name}, from 256 MiB (range held)", *kinds], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizing", type=Path, help="a folder of the sizing scripts' .out logs")
    parser.add_argument("--nccl-logs", type=Path, help="the folder of numbered nccl-tests logs")
    parser.add_argument("--cpu-profile", type=Path, nargs="+", default=[], help="profiles of one CPU")
    arguments = parser.parse_args()
    if not (arguments.sizing or arguments.nccl_logs or arguments.cpu_profile):
        parser.error("name some measurements")

    sets = {}
    for file in sorted(arguments.sizing.glob("*.out")) if arguments.sizing else []:
        device = DEVICE_BY_PREFIX.get(file.stem.split("_")[0], "A100")
        sets[file.stem] = (device, rows_of(file, "--gpu", device))
    cpu_rows = [row for file in arguments.cpu_profile for row in rows_of(file) if not row["ranks"]]
    for row in cpu_rows:
        kind = row["operation"].removesuffix("_backward") if row["flops"] else "bound by memory"
        sets.setdefault(f"CPU, {kind}", ("cpu", []))[1].append(row)
    if sets:
        report_kernels(sets)
    if arguments.sizing:
        report_catalogue(sets)
    if arguments.nccl_logs:
        report_collectives(arguments.nccl_logs)


if __name__ == "__main__":
    main()
