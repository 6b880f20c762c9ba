"""Times Plumbline's CPU back end beside OpenBLAS and PyTorch, in turn on the same cores.

Prints a Markdown table, and exits 1 if a target is missed. Run it on a quiet machine.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

import numpy
import threadpoolctl  # type: ignore[import-not-found, import-untyped, unused-ignore]
import torch
from speed_groups import GROUPS, gemm_command
from speed_timing import Bench

# With these, glibc never returns memory to the system, so PyTorch's outputs land on pages that are already
# mapped. It also asks for huge pages, as Plumbline does.
PEER_ALLOCATOR = {
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}:glibc.malloc.hugetlb=1"
}
# Either would keep OpenBLAS from choosing its best kernel and blocks.
PEER_HANDICAPS = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
# The first holds all of Plumbline's kernels, and the last PyTorch's own.
ONLY_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def restart_for_the_peers(threads: int, only_avx2: bool) -> None:
    """The libraries read their settings as they load."""
    wanted = {name: value for name, value in os.environ.items() if name not in PEER_HANDICAPS}
    wanted |= PEER_ALLOCATOR | {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS")}
    wanted |= ONLY_AVX2 if only_avx2 else {}
    if wanted != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.argv], wanted)


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def instruction_sets(bench: Bench) -> dict[str, str]:
    """What each library says that it runs. MKL does not say."""
    command = [*gemm_command(1, 8, 8, 8), "--json", "--output", str(bench.scratch / "results.json")]
    ours = json.loads(bench.run(command, bench.threads)[0])["versions"]
    sets = {
        f"{name} {ours[name.lower()]}": ours[f"{name.lower()}_instruction_set"]
        for name in ("oneDNN", "Highway")
    }
    for library in threadpoolctl.threadpool_info():
        if library["internal_api"] == "openblas":
            sets[f"OpenBLAS {library['version']}"] = library["architecture"]
    return sets | {f"PyTorch {torch.__version__}": torch.backends.cpu.get_cpu_capability()}


def print_context(bench: Bench, only_avx2: bool) -> None:
    version = bench.run(["gemmbench", "--version"], bench.threads)[0].splitlines()[0]
    print(f"{cpu_name()}; threads: {bench.threads}; load average {os.getloadavg()[0]:.2f}; {version}.")
    sets = instruction_sets(bench)
    print("; ".join(f"{library} ({chosen})" for library, chosen in sets.items()), end="; ")
    print(f"NumPy {numpy.__version__}. PyTorch is eager, and all is in fp32.")
    unheld = [library for library, chosen in sets.items() if chosen.lower() not in ("avx2", "haswell")]
    if only_avx2 and unheld:
        raise SystemExit(f"--avx2 could not hold {', '.join(unheld)} to AVX2")
    print(f"Times are medians. A ratio is the other's time over ours, the median of {bench.rounds} rounds.\n")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--threads", type=int, default=1, help="for both sides, each on a CPU of its own")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2, on a CPU that has more")
    options = parser.parse_args()
    cpus = len(os.sched_getaffinity(0))
    if not 1 <= options.threads <= cpus or options.rounds < 1:
        parser.error(f"give --threads from 1 to {cpus}, and --rounds of at least 1")
    if "scaling" in options.groups and cpus < 2:
        parser.error("the group 'scaling' needs two CPUs; choose others with --groups")
    if not (options.build / "bin" / "gemmbench").exists():
        parser.error(f"{options.build} holds no programs; build them, or name their folder with --build")
    return options


def main() -> int:
    options = read_options()
    restart_for_the_peers(options.threads, options.avx2)
    cpus = sorted(os.sched_getaffinity(0), reverse=True)
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), cpus[: options.threads])
    torch.set_flush_denormal(True)
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in PEER_ALLOCATOR and not name.endswith("_NUM_THREADS")
    }
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            options.build / "bin", Path(scratch), cpus, options.threads, options.rounds, environment
        )
        print_context(bench, options.avx2)
        print("| Case | Plumbline | Compared with | Ratio | Target | Met |\n|---|--:|--:|--:|---|---|")
        for group in options.groups:
            for row in GROUPS[group](bench):
                cells = [row.case, row.ours, row.other, f"{row.ratio:.3f}", row.target]
                print("|", " | ".join(cells), "|", "yes" if row.met else "NO", "|", flush=True)
                missed += not row.met
    print(f"\nTargets missed: {missed}.")
    if bench.peer_calls:
        print(
            f"{bench.peer_calls_with_faults} of the peers' {bench.peer_calls} timed calls met a page fault."
        )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
