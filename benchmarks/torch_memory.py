"""Compares the planner's peak of tensors with what PyTorch's memory tracker counts in a full-size step.

The steps run on fake tensors and fake ranks, so no GPU is needed. Exits 1 if the median error is above 3%, or
the worst above 8%.
"""

import argparse
import dataclasses
import importlib
import json
import multiprocessing
import re
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from torch_tracking import Job, Peak

# Each of these modules has a function `jobs`.
FRAMEWORKS = {"transformers": "transformers_jobs", "torchtitan": "torchtitan_jobs"}
MEDIAN_LIMIT = 0.03
WORST_LIMIT = 0.08
GIB = 2**30


def cached_peaks(cache: Path | None) -> dict[str, Peak]:
    """The cache has a line of JSON for each job, and a later line replaces an earlier one."""
    lines = cache.read_text().splitlines() if cache and cache.exists() else []
    return {record["job"]: Peak(**record["peak"]) for record in map(json.loads, lines)}


def measured_peak(job: Job, cache: Path | None) -> Peak:
    """A job has a process of its own, since it starts fake ranks and patches its framework."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
        peak = pool.submit(job.measure).result()
    if cache:
        with cache.open("a") as lines:
            lines.write(json.dumps({"job": job.name, "peak": dataclasses.asdict(peak)}) + "\n")
    return peak


def planned_bytes(planner: Path, job: Job) -> int:
    command = [str(planner), "memory", *job.arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if not result.stdout:
        raise SystemExit(f"{' '.join(command)}\n{result.stderr}")
    return max(int(rank["peak_bytes"]) for rank in json.loads(result.stdout)["ranks"])


def in_gib(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} {size / GIB:.2f}" for name, size in sizes.items() if size >= GIB / 200)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--planner", type=Path, help="the planner; without it, only PyTorch's peaks are shown"
    )
    parser.add_argument("--framework", choices=FRAMEWORKS, action="append", help="(default: all)")
    parser.add_argument("--jobs", default="", help="a regular expression that selects jobs by name")
    parser.add_argument("--cache", type=Path, help="a file that keeps PyTorch's peaks between runs")
    parser.add_argument("--refresh", action="store_true", help="measure the selected jobs again")
    parser.add_argument("--cached-only", action="store_true", help="leave out the jobs that the cache lacks")
    parser.add_argument(
        "--details", action="store_true", help="show each peak's split and its place in the step"
    )
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    known = {} if options.refresh else cached_peaks(options.cache)
    modules = [importlib.import_module(FRAMEWORKS[name]) for name in options.framework or FRAMEWORKS]
    jobs = [job for module in modules for job in module.jobs() if re.search(options.jobs, job.name)]
    jobs = [job for job in jobs if job.name in known or not options.cached_only]
    if not jobs:
        raise SystemExit("no job is selected; change --jobs, or leave out --cached-only")
    width = max(len(job.name) for job in jobs)
    print(f"{'Job':{width}}  PyTorch GiB  Planner GiB    Error")
    errors = []
    for job in jobs:
        peak = known.get(job.name) or measured_peak(job, options.cache)
        row = f"{job.name:{width}}  {peak.total / GIB:11.2f}"
        if options.planner:
            planned = planned_bytes(options.planner, job)
            errors.append(abs(planned / peak.total - 1))
            row += f"  {planned / GIB:11.2f}  {planned / peak.total - 1:+7.1%}"
        print(row, flush=True)
        if options.details:
            print(f"    at {peak.where}: {in_gib(peak.split)}\n    phases: {in_gib(peak.phases)}")
            print(f"    planner memory {' '.join(job.arguments)}", flush=True)
    if not errors:
        return 0
    median, worst = statistics.median(errors), max(errors)
    print(f"{len(errors)} jobs: median error {median:.1%}, worst {worst:.1%}")
    return int(median > MEDIAN_LIMIT or worst > WORST_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
