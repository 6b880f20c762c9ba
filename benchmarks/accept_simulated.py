#!/usr/bin/env python3
"""Runs the acceptance pair test on hundreds of hosts simulated by SimGrid, with one slow link between two.

It needs libsimgrid-dev. The exit status is 1 unless that link is named, and nothing else.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
SOURCES = [
    "benchmarks/accept_simulated.cpp",
    "src/acceptance/findings.cpp",
    "src/acceptance/links/link_faults.cpp",
    "src/acceptance/links/pair_test.cpp",
    "src/acceptance/expectation.cpp",
    "src/core/text.cpp",
    "src/core/units.cpp",
    "src/profile/hosts.cpp",
    "src/workload/operations/pairing.cpp",
]
# A plain model of flows, in which only the network takes time.
SETTINGS = [
    "smpi/simulate-computation:no",
    "network/model:CM02",
    "network/crosstraffic:0",
    "network/TCP-gamma:0",
    "smpi/wtime:0",
]


def platform(hosts: int, one: int, other: int) -> str:
    """Every host has a link of 12.5 GB/s to one switch, and the route between two also crosses one of 10."""
    lines = ['<link id="slow" bandwidth="10GBps" latency="0s"/>']
    for host in range(hosts):
        lines.append(f'<host id="n{host}" speed="1Gf"/>')
        lines.append(f'<link id="l{host}" bandwidth="12.5GBps" latency="50ns"/>')
    for first in range(hosts):
        for second in range(first + 1, hosts):
            links = [f"l{first}", *(["slow"] if (first, second) == (one, other) else []), f"l{second}"]
            steps = "".join(f'<link_ctn id="{link}"/>' for link in links)
            lines.append(f'<route src="n{first}" dst="n{second}">{steps}</route>')
    return (
        '<?xml version="1.0"?>\n<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">\n'
        '<platform version="4.1"><zone id="cluster" routing="Full">\n'
        + "\n".join(lines)
        + "\n</zone></platform>\n"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=256)
    parser.add_argument("--seed", type=int, default=1, help="chooses the slow link")
    options = parser.parse_args()
    if shutil.which("smpicxx") is None:
        sys.exit("smpicxx is missing; install libsimgrid-dev")
    one, other = sorted(random.Random(options.seed).sample(range(options.ranks), 2))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = [str(PROJECT / source) for source in SOURCES]
        build = ["smpicxx", "-std=c++20", "-O1", f"-I{PROJECT / 'src'}", *sources, "-lfmt", "-o", "pair_test"]
        subprocess.run(build, cwd=folder, check=True)
        (folder / "platform.xml").write_text(platform(options.ranks, one, other))
        (folder / "hosts").write_text("".join(f"n{host}\n" for host in range(options.ranks)))
        launch = ["smpirun", "-np", str(options.ranks), "-platform", "platform.xml", "-hostfile", "hosts"]
        launch += [f"--cfg={setting}" for setting in SETTINGS] + ["--log=root.thres:warning", "./pair_test"]
        output = subprocess.run(launch, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(f"planted: link n{one},n{other}\n{output}", end="")
    findings = [line.split(":")[0] for line in output.splitlines()[1:]]
    return 0 if findings == [f"fail link n{one},n{other}"] else 1


if __name__ == "__main__":
    sys.exit(main())
