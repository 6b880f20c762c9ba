"""Where the programs are, in a checkout or a bundle, and how they are run."""

import contextlib
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULE = ROOT / "build/lib/libplumbline_cuda.so"
PROGRAMS = {
    **dict.fromkeys(("clusterbench", "commsbench", "gemmbench", "planner", "transformerbench"), "bin"),
    "backend_cpu_test": "tests/backend",
    "backend_gpu_test": "tests/backend/gpu",
    "collectives_test": "tests/collectives",
    "nccl_test": "tests/backend/gpu",
}
# Only a bundle has these.
LIBRARIES = ROOT / "libraries"
MPI = ROOT / "mpi"
LIMIT_SECONDS = 460


class CannotRunError(Exception):
    """Nothing can be checked."""


def program(name: str) -> str:
    return str(ROOT / "build" / PROGRAMS[name] / name)


def build() -> None:
    if LIBRARIES.is_dir():
        return
    for command in (
        [str(ROOT / "scripts/install-packages"), "build"],
        ["cmake", "--preset", "default", "-DPLUMBLINE_TESTS=ON", "-DPLUMBLINE_CUDA=ON"],
        ["cmake", "--build", "--preset", "default", "--target", "gpu_back_end", *PROGRAMS],
    ):
        if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode != 0:
            raise CannotRunError(f"`{shlex.join(command)}` failed; --bundle builds on another host")


def wheel_libraries() -> list[str]:
    """PyTorch's own copies of NVIDIA's libraries, so that both sides of a comparison use the same."""
    spec = importlib.util.find_spec("nvidia")
    folders = (spec.submodule_search_locations or []) if spec else []
    return sorted(str(path) for folder in folders for path in Path(folder).glob("*/lib"))


def program_environment() -> dict[str, str]:
    environment = {
        **os.environ,
        "PLUMBLINE_CUDA_MODULE": os.environ.get("PLUMBLINE_CUDA_MODULE", str(MODULE)),
    }
    folders = [*wheel_libraries(), os.environ.get("LD_LIBRARY_PATH", "")]
    if LIBRARIES.is_dir():
        folders.insert(0, str(LIBRARIES))
        environment |= {
            "OPAL_PREFIX": str(MPI),
            "OPAL_PKGDATADIR": str(MPI / "help"),
            "OMPI_MCA_mca_base_component_path": str(MPI / "components"),
            "OMPI_MCA_plm": "isolated",
            "PMIX_MCA_mca_base_component_path": str(MPI / "pmix"),
        }
    return environment | {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


@dataclass
class Run:
    command: list[str]
    seconds: float = 0
    status: int | None = None
    stdout: str = ""
    stderr: str = ""
    # Why it has no status.
    obstacle: str = ""
    has_started: bool = False


def stop(process: subprocess.Popen[bytes]) -> None:
    """A launcher needs the first signal to end its ranks."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(3)


class Runner:
    """Runs commands in a scratch folder, within the whole run's time limit."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.on_gpu = device == "cuda"
        self._started = time.monotonic()
        self._folder = tempfile.TemporaryDirectory(prefix="gpu-check-")
        self._environment = program_environment()
        self.facts = {"module": self._environment["PLUMBLINE_CUDA_MODULE"]} if self.on_gpu else {}

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def launcher(self) -> list[str]:
        mpirun = str(MPI / "bin/mpirun") if MPI.is_dir() else "mpirun"
        return [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]

    def on_two_ranks(self, command: list[str]) -> list[str]:
        """NCCL takes two ranks on one GPU if they seem to be on different hosts."""
        variables = [
            "NCCL_SOCKET_IFNAME=lo",
            "NCCL_IB_DISABLE=1",
            "NCCL_DEBUG=WARN",
            "NCCL_DEBUG_FILE=/dev/stderr",
            "NCCL_LAUNCH_ORDER_IMPLICIT=1",
        ]
        first, second = (
            ["-n", "1", "env", f"NCCL_HOSTID=gpu-check-{rank}", *variables, *command] for rank in (0, 1)
        )
        return [*self.launcher(), *first, ":", *second]

    def run(self, command: list[str], limit_seconds: float, is_ours: bool = True) -> Run:
        limit_seconds = min(limit_seconds, LIMIT_SECONDS - self.seconds())
        if limit_seconds < 1:
            return Run(command, obstacle="no time was left")
        run = Run(command)
        started = time.monotonic()
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=self._folder.name,
                    env=self._environment if is_ours else None,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            except OSError as error:
                return Run(command, obstacle=f"{command[0]}: {error.strerror}")
            run.has_started = True
            try:
                run.status = process.wait(limit_seconds)
            except subprocess.TimeoutExpired:
                run.obstacle = f"stopped after {limit_seconds:.0f} s"
            finally:
                if process.poll() is None:
                    stop(process)
            stdout.seek(0)
            stderr.seek(0)
            run.stdout, run.stderr = (file.read().decode(errors="replace") for file in (stdout, stderr))
        run.seconds = time.monotonic() - started
        return run
