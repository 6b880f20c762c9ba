"""Bad input, bad launches, and ranks that stall or die."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

ENDLESS = ("-b", 8, "-e", 8, "-n", 10_000_000)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--root 99", "names rank 99, and the ranks are 0 to 2"),
        ("--collective incast --src-ranks 1:3", "--src-ranks names rank 3"),
        ("--collective multicast --dst-ranks 0", "only the root"),
        ("--pt2pt one2one --src-ranks 0,2", "use --pt2pt pairwise"),
        ("--pt2pt pairwise --src-ranks 1", "both a source and a destination"),
        ("--b 1M --e 1K", "is above the last"),
        ("--f 1", "give a step with -i"),
        ("-e 1G -i 8", "use a larger -i"),
        ("--collective all -b 512T", "of memory on a rank"),
        ("--collective al_reduce", "all_reduce"),
        ("--splits 1,2", "each of the 3 ranks"),
        ("--split nodes", "takes node, rail"),
        ("--matrix --mode dlrm", "run one at a time"),
        ("--pair --format nccl-tests", "only single collectives"),
        ("-J missing/log.json", "missing"),
        ("-b 8 -e 8G -f 2 -g 8", "`mpirun -n 24 commsbench -b 8 -e 8G -f 2`"),
    ],
)
def test_bad_input_is_one_message_and_leaves_the_profile_alone(programs, line, words):
    programs.run("commsbench", "-e", 8, "-n", 1)
    before = {file.name: file.read_bytes() for file in programs.folder.iterdir()}
    assert words in programs.refusal("commsbench", *line.split(), ranks=3)
    assert {file.name: file.read_bytes() for file in programs.folder.iterdir()} == before


def test_every_rank_exits_2(programs):
    *launcher, program = programs.command("commsbench", ranks=3)
    command = [*launcher, "sh", "-c", '"$0" --root 99; echo $?', program]
    result = subprocess.run(command, cwd=programs.folder, capture_output=True, text=True, timeout=120)
    assert result.stdout.split() == ["2", "2", "2"]


@pytest.mark.parametrize("words", [("--backend", "nccl"), ("--device", "cuda")])
def test_a_missing_gpu_is_never_replaced_by_the_cpu(programs, words):
    assert "GPU" in programs.refusal("commsbench", *words, status=3, ranks=2)
    assert not list(programs.folder.iterdir())


def test_options_without_effect_are_named(programs):
    warnings = programs.run("commsbench", "-e", 8, "-n", 1, "-G", 5, "--window", 3).stderr
    assert "CUDA graph" in warnings
    assert "does not use --window" in warnings


def test_separate_one_rank_jobs_are_refused_with_the_fix(programs):
    # What another MPI's launcher leaves for each process that it starts.
    environment = {**os.environ, "PMI_SIZE": "4", "PMI_RANK": "0"}
    message = programs.refusal("commsbench", env=environment)
    assert "4 separate one-rank jobs" in message
    assert "--mpi=pmix" in message


def test_ranks_with_different_options_are_refused(programs):
    assert "different work" in programs.refusal("commsbench", "-e", 8, second_rank=["-e", 16])


def process_of_rank(launcher, rank):
    for task in Path(f"/proc/{launcher.pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            if f"OMPI_COMM_WORLD_RANK={rank}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(
                b"\0"
            ):
                return int(child)
    pytest.skip("needs Open MPI's launcher")


def after_signal(programs, rank, number, *words):
    """The launcher's exit status and errors, once one of three ranks got the signal while measuring."""
    with programs.start("commsbench", *words, *ENDLESS, ranks=3) as launcher:
        try:
            next(line for line in launcher.stderr if "measured; now" in line)
            os.kill(process_of_rank(launcher, rank), number)
            errors = launcher.communicate(timeout=120)[1]
        finally:
            with contextlib.suppress(ProcessLookupError):
                launcher.terminate()
    return launcher.returncode, errors


@pytest.mark.parametrize("rank", [0, 2])
def test_a_stalled_rank_ends_the_job_and_is_named(programs, rank):
    status, errors = after_signal(programs, rank, signal.SIGSTOP, "--collective", "all_gather", "-T", 2)
    (message,) = (line for line in errors.splitlines() if ": error: " in line)
    assert status == 3
    assert "in all_gather 12 B" in message
    assert f"rank {rank} on {os.uname().nodename} is stopped" in message


def test_a_dead_rank_ends_the_job_and_is_named(programs):
    status, errors = after_signal(programs, 1, signal.SIGKILL)
    assert status != 0
    assert f"in all_reduce 8 B; rank 1 on {os.uname().nodename} has exited" in errors
