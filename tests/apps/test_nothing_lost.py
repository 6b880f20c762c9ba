"""Signals, full disks, foreign files and rival writers, done to the real programs."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import h5py
import pytest

ONE_GEMM = ["-m", 8, "-n", 8, "-k", 8, "--threads", 1]
ENDLESS_SWEEP = ["-m", 32, "-n", 32, "--k_range", 1, 20000, 1, "--threads", 1]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def measured_so_far(process, at_least):
    """Reads progress lines until that many cases of the sweep are done."""
    for line in process.stderr:
        if "/19999 measured" in line and (done := int(line.split("/")[0])) >= at_least:
            return done
    raise AssertionError("the sweep ended")


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_keeps_every_finished_measurement(programs, number, ranks):
    earlier = programs.json("gemmbench", *ONE_GEMM)["results"]
    with programs.start("gemmbench", *ENDLESS_SWEEP, ranks=ranks) as process:
        done = measured_so_far(process, 5)
        process.send_signal(number)
        process.communicate(timeout=60)
    assert process.returncode != 0
    shown = programs.json("planner", "show", "run.h5")
    assert [run["state"] for run in shown["runs"]] == ["complete", "interrupted"]
    assert shown["results"][:1] == earlier
    assert len(shown["results"]) > done


def test_a_signal_keeps_the_results_of_a_run_with_no_profile(programs):
    with programs.start("gemmbench", *ENDLESS_SWEEP, "--output_file", "mm.out") as process:
        done = measured_so_far(process, 5)
        process.terminate()
        process.communicate(timeout=60)
    assert (programs.folder / "mm.out").read_text().count("Throughput") >= done


@pytest.mark.parametrize("stopped", [0, 1])
def test_a_stopped_rank_ends_a_sharded_sweep_and_is_named(programs, stopped):
    with programs.start("gemmbench", *ENDLESS_SWEEP, "--shard", "--timeout", 2, ranks=2) as process:
        measured_so_far(process, 2)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        marker = f"PMIX_RANK={stopped}\0".encode()
        (victim,) = [pid for pid in children if marker in Path(f"/proc/{pid}/environ").read_bytes()]
        os.kill(int(victim), signal.SIGSTOP)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 3
    assert f"rank {stopped} on" in errors


def test_sigkill_keeps_the_saved_part_and_the_next_run_merges_it(programs):
    with programs.start("gemmbench", *ENDLESS_SWEEP) as process:
        done = measured_so_far(process, 5)
        time.sleep(4)
        process.kill()
    kept = programs.json("planner", "show", "run.h5")["results"]
    assert len(kept) >= done
    programs.run("gemmbench", *ONE_GEMM)
    assert names_in(programs.folder) == ["run.h5"]
    assert programs.json("planner", "show", "run.h5")["results"][:-1] == kept


def test_results_are_saved_while_a_long_measurement_runs(programs):
    words = ["-m", 1, 16384, "-n", 512, "-k", 512, "--num_iterations", 2000, "--threads", 1]
    with programs.start("gemmbench", *words) as process:
        try:
            wait_for(lambda: (programs.folder / "run.h5").exists())
            wait_for(lambda: programs.json("planner", "show", "run.h5")["results"])
            assert process.poll() is None
        finally:
            process.kill()


def test_sigkill_at_any_moment_leaves_earlier_runs_whole(programs):
    started = time.monotonic()
    earlier = programs.json("gemmbench", *ONE_GEMM)["results"]
    lifetime = time.monotonic() - started
    moments = random.Random(1)
    for _ in range(20):
        with programs.start("gemmbench", *ONE_GEMM) as process:
            time.sleep(moments.uniform(0, 1.1 * lifetime))
            process.kill()
        assert programs.json("planner", "show", "run.h5")["results"][:1] == earlier
        with h5py.File(programs.folder / "run.h5") as file:
            assert earlier[0]["run"] in file["runs"]


def test_jobs_that_append_at_once_all_keep_their_results(programs):
    jobs = [programs.start("gemmbench", "-m", rows, "-n", 8, "-k", 8, "--threads", 1) for rows in range(1, 5)]
    for job in jobs:
        job.communicate(timeout=120)
    assert [job.returncode for job in jobs] == [0] * 4
    assert sorted(row["rows"] for row in programs.json("planner", "show", "run.h5")["results"]) == [
        1,
        2,
        3,
        4,
    ]


def test_a_full_disk_prints_the_results_and_leaves_the_profile(programs):
    programs.run("gemmbench", *ONE_GEMM)
    before = (programs.folder / "run.h5").read_bytes()
    limit = (len(before) + 100,) * 2
    result = programs.run(
        "gemmbench",
        *ONE_GEMM,
        status=3,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert "rows=8" in result.stdout
    assert "error: " in result.stderr
    assert (programs.folder / "run.h5").read_bytes() == before


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_bad_destination_is_refused_before_measuring(programs, ranks):
    (programs.folder / "notes.h5").write_text("my notes")
    for output in ("notes.h5", "notes.h5/run.h5", "notes.h5/table.csv", "absent/run.h5"):
        assert output in programs.refusal("gemmbench", *ENDLESS_SWEEP, "--output", output, ranks=ranks)
    assert "notes.h5" in programs.refusal("planner", "show", "notes.h5")
    assert names_in(programs.folder) == ["notes.h5"]
    assert (programs.folder / "notes.h5").read_text() == "my notes"


def test_a_newer_format_is_refused_by_name(programs):
    programs.run("gemmbench", *ONE_GEMM)
    with h5py.File(programs.folder / "run.h5", "r+") as file:
        file.attrs["format_version"] = 7
    assert "version 7" in programs.refusal("planner", "--profiles", "run.h5")
    assert "version 7" in programs.refusal("gemmbench", *ONE_GEMM)
