#!/usr/bin/env python3
"""Measures how often `plumbline compare` raises a false alarm, and how often it finds a known slowdown.

It repeats three short benchmarks, each time into a profile of its own, and compares those with each other.
With --cluster, which needs root, a fourth runs on scripts/test-cluster, where the fault is one slow node.
Profiles that the folder already has are used again.
"""

import argparse
import os
import random
import subprocess
import sys
from pathlib import Path

import pandas as pd

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT / "analysis"))

import plumbline  # noqa: E402
from plumbline.comparison import USUAL_THRESHOLD  # noqa: E402

REPEATS = (1, 2, 3, 5)
SLOWDOWNS = (1.5, 3)
WORKLOADS = {
    "collectives": "commsbench --collective all_reduce all_gather -b 16 -e 4M -f 8",
    "gemms": "gemmbench --threads 1 -m 64 128 256 512 -k 128 512 -n 256 512",
    "blocks": "transformerbench --threads 1 --blocks all --pass both --hidden_size 256 "
    "--num_attention_heads 4 --seq_length 128 --vocab_size 1024",
    "cluster": "commsbench --collective all_reduce -b 32K -e 2M",
}
# Real faults: kernels without AVX-512, and shared memory in small pieces.
FAULTS = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_btl_vader_max_send_size": "1024",
}


def measure(profile: Path, workload: str, programs: Path, is_faulty: bool) -> None:
    if not profile.exists():
        program, *words = WORKLOADS[workload].split()
        launcher = ["mpirun", "-n", "2"] if program == "commsbench" else []
        if workload == "cluster":
            fault = ["--slow-node", "n2=160mbit"] * is_faulty
            launcher = [str(PROJECT / "scripts/test-cluster"), *fault, "--", "srun", "-N", "4"]
        command = [*launcher, str(programs / program), *words, "--output", str(profile)]
        environment: dict[str, str] = {**os.environ, **(FAULTS if is_faulty else {})}
        subprocess.run(command, env=environment, check=True, capture_output=True)


def share_found(rows: pd.DataFrame, slowdown: float) -> float:
    """Of the rows, had each in turn been that many times slower."""
    limits = 1 + rows["noise_share"].clip(lower=USUAL_THRESHOLD)
    return float(((1 + rows["change_share"]) * slowdown > limits).mean())


def share_with(results: list[pd.DataFrame], *outcomes: str) -> str:
    """Each outcome is a trial of its own."""
    found = [(rows["outcome"] == outcome).any() for rows in results for outcome in outcomes]
    return f"{sum(found) / len(found):.0%}"


def judge(folder: Path, workload: str, draws: int) -> None:
    healthy, faulty = (
        plumbline.load(*folder.glob(f"{workload}-{kind}-*.h5")) for kind in ("healthy", "faulty")
    )
    ids, faulty_ids = list(healthy.runs["run"]), list(faulty.runs["run"])
    times = healthy.measurements.groupby("measurement")["median_seconds"]
    print(f"{workload}: from run to run, a time varies by {(times.std() / times.mean()).median():.0%}")
    chooser = random.Random(1)
    for repeats in (count for count in REPEATS if 2 * count <= len(ids)):
        results, with_fault = [], []
        for _ in range(draws):
            chosen = chooser.sample(ids, 2 * repeats)
            before = healthy.select(*chosen[:repeats])
            results.append(plumbline.compare(before, healthy.select(*chosen[repeats:])))
            if repeats <= len(faulty_ids):
                after = faulty.select(*chooser.sample(faulty_ids, repeats))
                with_fault.append(plumbline.compare(before, after))
        # Real sides are each measured in one stretch, so a machine's slow drift does not average out.
        stretches = [healthy.select(*ids[start : start + repeats]) for start in range(len(ids) - repeats + 1)]
        in_order = [plumbline.compare(*sides) for sides in zip(stretches, stretches[repeats:], strict=False)]
        # Swapping the sides would make a faster row a slower one, so each draw is two trials.
        figures = [
            f"false alarms {share_with(results, 'slower', 'faster')}",
            f"in order {share_with(in_order, 'slower', 'faster')} of {2 * len(in_order)}",
            f"incomplete {share_with(results, 'incomplete')}",
            *(f"one row x{factor} {share_found(pd.concat(results), factor):.0%}" for factor in SLOWDOWNS),
        ]
        if with_fault:
            found, incomplete = (share_with(with_fault, outcome) for outcome in ("slower", "incomplete"))
            figures += [f"the real fault {found}", f"with incomplete rows {incomplete}"]
        print(f"  {repeats} against {repeats}, {len(results[0])} rows: {'; '.join(figures)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the profiles")
    parser.add_argument(
        "--runs", type=int, default=12, help="of each benchmark; a third as many have a fault"
    )
    parser.add_argument("--draws", type=int, default=40, help="random divisions of the runs into two sides")
    parser.add_argument("--programs", type=Path, default=PROJECT / "build/bin")
    parser.add_argument("--cluster", action="store_true", help="also run on scripts/test-cluster")
    options = parser.parse_args()
    workloads = [name for name in WORKLOADS if name != "cluster" or options.cluster]
    options.folder.mkdir(parents=True, exist_ok=True)
    for run in range(options.runs):
        for workload in workloads:
            measure(
                options.folder / f"{workload}-healthy-{run}.h5", workload, options.programs, is_faulty=False
            )
            if run % 3 == 2:
                measure(
                    options.folder / f"{workload}-faulty-{run}.h5", workload, options.programs, is_faulty=True
                )
    for workload in workloads:
        if options.draws > 0:
            judge(options.folder, workload, options.draws)
    return 0


if __name__ == "__main__":
    sys.exit(main())
