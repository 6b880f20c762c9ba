"""Where the programs are, in a checkout or a bundle, and how they are run."""

import contextlib
import importlib.util
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[2]
MODULE = ROOT / "build/lib/libplumbline_cuda.so"
PROGRAMS = {
    **dict.fromkeys(("clusterbench", "commsbench", "gemmbench", "planner", "transformerbench"), "bin"),
    "backend_gpu_test": "tests/backend/gpu",
    "collectives_test": "tests/collectives",
    "nccl_test": "tests/backend/gpu",
}
# Only a bundle has these.
LIBRARIES = ROOT / "libraries"
MPI = ROOT / "mpi"
# The time that stopping a command may take.
GRACE_SECONDS = 3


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
    # Says why the command has no exit status.
    obstacle: str = ""
    has_started: bool = False

    def answer(self) -> dict[str, Any]:
        """What --json printed."""
        answer: dict[str, Any] = json.loads(self.stdout)
        return answer


def stop(process: subprocess.Popen[bytes]) -> None:
    """A launcher needs the first signal to end its ranks."""
    for signal_number, seconds in ((signal.SIGTERM, GRACE_SECONDS - 1), (signal.SIGKILL, 1)):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(seconds)


class Transcript:
    """One of a command's outputs, which reaches the log while the command runs."""

    # A command that prints without end must not bury the others.
    MOST_LOGGED_BYTES = 128 << 10

    def __init__(self, file: IO[bytes], log: IO[bytes]) -> None:
        self._file = file
        self._log = log
        self._logged_bytes = 0

    def pass_on(self) -> None:
        news = os.pread(self._file.fileno(), self.MOST_LOGGED_BYTES - self._logged_bytes, self._logged_bytes)
        self._logged_bytes += len(news)
        self._log.write(news)

    def text(self) -> str:
        self._file.seek(0)
        return self._file.read().decode(errors="replace")


def follow(process: subprocess.Popen[bytes], transcripts: list[Transcript], deadline: float) -> int | None:
    """Its exit status, or None if it had to be stopped."""
    try:
        while (seconds_left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(min(seconds_left, 0.5))
            for transcript in transcripts:
                transcript.pass_on()
        return None
    finally:
        if process.poll() is None:
            stop(process)
        for transcript in transcripts:
            transcript.pass_on()


class Runner:
    """Runs commands in one folder, within the time that the current step was given."""

    def __init__(self, device: str, is_small: bool, folder: Path, log: IO[bytes]) -> None:
        self.device = device
        self.on_gpu = device == "cuda"
        self.is_small = is_small or not self.on_gpu
        self.folder = folder
        self._log = log
        self._started = self._step_end = time.monotonic()
        self._environment = program_environment()
        self.facts = {"module": self._environment["PLUMBLINE_CUDA_MODULE"]} if self.on_gpu else {}

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def begin_step(self, seconds: float) -> None:
        self._step_end = time.monotonic() + seconds - GRACE_SECONDS

    def step_seconds_left(self) -> float:
        return self._step_end - time.monotonic()

    def text_of(self, name: str) -> str:
        """A file that a command may have written."""
        path = self.folder / name
        return path.read_text(errors="replace") if path.is_file() else ""

    def ours(self, line: str) -> list[str]:
        """The command for one of our programs, on the device that is checked."""
        name, *words = line.split()
        return [program(name), *words, *([] if name == "planner" else ["--device", self.device])]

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

    def run(self, command: list[str], share: float = 1, is_ours: bool = True) -> Run:
        """The command gets this share of what is left of the step's time."""
        limit_seconds = share * self.step_seconds_left()
        if limit_seconds <= 0:
            return Run(command, obstacle="no time was left")
        self._log.write(f"\n[{self.seconds():.0f} s] $ {shlex.join(command)}\n".encode())
        run = Run(command)
        started = time.monotonic()
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=self._environment if is_ours else None,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            except OSError as error:
                return Run(command, obstacle=f"{command[0]}: {error.strerror}")
            run.has_started = True
            transcripts = [Transcript(file, self._log) for file in (stdout, stderr)]
            run.status = follow(process, transcripts, started + limit_seconds)
            run.stdout, run.stderr = (transcript.text() for transcript in transcripts)
        run.seconds = time.monotonic() - started
        run.obstacle = f"stopped after {limit_seconds:.0f} s" if run.status is None else ""
        self._log.write(f"[{run.obstacle or f'exit status {run.status}'}]\n".encode())
        return run
