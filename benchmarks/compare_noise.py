#!/usr/bin/env python3
"""Measures how often `plumbline compare` raises a false alarm, and how often it finds a known slowdown.

It repeats three short benchmarks, each time into a profile of its own, and compares those with each other.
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

REPEATS = (1, 3, 5)
SLOWDOWNS = (1.25, 1.5, 2, 3)
WORKLOADS = {
    "collectives": "commsbench --collective all_reduce all_gather -b 16 -e 4M -f 8",
    "products": "gemmbench --threads 1 -m 64 128 256 512 -k 128 512 -n 256 512",
    "blocks": "transformerbench --threads 1 --blocks all --pass both --hidden_size 256 "
    "--num_attention_heads 4 --seq_length 128 --vocab_size 1024",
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
        command = [*launcher, str(programs / program), *words, "--output", str(profile)]
        environment: dict[str, str] = {**os.environ, **(FAULTS if is_faulty else {})}
        subprocess.run(command, env=environment, check=True, capture_output=True)


def share_found(rows: pd.DataFrame, slowdown: float) -> float:
    """Of the rows, had each in turn been that many times slower."""
    limits = 1 + rows["noise_share"].clip(lower=USUAL_THRESHOLD)
    return float(((1 + rows["change_share"]) * slowdown > limits).mean())


def judge(folder: Path, workload: str, draws: int) -> None:
    sound, faulty = (plumbline.load(*folder.glob(f"{workload}-{kind}-*.h5")) for kind in ("sound", "faulty"))
    ids, faulty_ids = list(sound.runs["run"]), list(faulty.runs["run"])
    times = sound.measurements.groupby("measurement")["median_seconds"]
    print(f"{workload}: from run to run, a time varies by {(times.std() / times.mean()).median():.0%}")
    chooser = random.Random(1)
    for repeats in (count for count in REPEATS if 2 * count <= len(ids)):
        results, faults_found = [], []
        for _ in range(draws):
            chosen = chooser.sample(ids, 2 * repeats)
            before = sound.select(*chosen[:repeats])
            results.append(plumbline.compare(before, sound.select(*chosen[repeats:])))
            if repeats <= len(faulty_ids):
                after = faulty.select(*chooser.sample(faulty_ids, repeats))
                faults_found.append((plumbline.compare(before, after)["outcome"] == "slower").any())
        # Swapping the sides would make a faster row a slower one, so each draw is two trials.
        alarms = sum(int((rows["outcome"] == way).any()) for rows in results for way in ("slower", "faster"))
        found = ", ".join(
            f"x{slowdown} {share_found(pd.concat(results), slowdown):.0%}" for slowdown in SLOWDOWNS
        )
        fault = f"; the real fault {sum(faults_found) / draws:.0%}" if faults_found else ""
        print(
            f"  {repeats} against {repeats}, {len(results[0])} rows: "
            f"false alarms {alarms / 2 / draws:.0%}; one row {found}{fault}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the profiles")
    parser.add_argument(
        "--runs", type=int, default=12, help="of each benchmark; a third as many have a fault"
    )
    parser.add_argument("--draws", type=int, default=40, help="random divisions of the runs into two sides")
    parser.add_argument("--programs", type=Path, default=PROJECT / "build/bin")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for run in range(options.runs):
        for workload in WORKLOADS:
            measure(
                options.folder / f"{workload}-sound-{run}.h5", workload, options.programs, is_faulty=False
            )
            if run % 3 == 2:
                measure(
                    options.folder / f"{workload}-faulty-{run}.h5", workload, options.programs, is_faulty=True
                )
    for workload in WORKLOADS:
        if options.draws > 0:
            judge(options.folder, workload, options.draws)
    return 0


if __name__ == "__main__":
    sys.exit(main())
