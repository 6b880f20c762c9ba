"""How scripts/gpu-check shares out its time, and what a run that is killed leaves."""

import os
import random
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
sys.path.insert(0, str(SCRIPTS))

from gpu_check import schedule, steps  # noqa: E402

# Runs a step for each shell line of its arguments, with 4 s each.
DRIVER = """
import sys
from functools import partial
from pathlib import Path
from gpu_check import report, schedule

def check(line, runner, name):
    run = runner.run(["sh", "-c", line])
    yield report.outcome_of(name, run)
    if "json" in line:
        run.answer()

lines = sys.argv[2:]
steps = [schedule.Step("", f"step {place}", 4, partial(check, line)) for place, line in enumerate(lines)]
schedule.run_all(steps, float(sys.argv[1]), Path("report.md"), "cpu", True)
"""


def start(folder, limit_seconds, *lines):
    command = [sys.executable, "-B", "-c", DRIVER, str(limit_seconds), *lines]
    return subprocess.Popen(command, cwd=folder, env={**os.environ, "PYTHONPATH": str(SCRIPTS)})


def rows(folder):
    lines = [line for line in (folder / "report.md").read_text().splitlines() if line.startswith("| step")]
    return [tuple(line.strip("| ").split(" | ")[1:]) for line in lines]


def test_every_step_keeps_its_share_whichever_others_hang():
    generator = random.Random(3)
    for _ in range(200):
        left, seconds_left = steps.all_steps(), 540
        while left:
            seconds = schedule.allowance(left, seconds_left)
            assert seconds >= left.pop(0).seconds - 1e-9
            seconds_left -= seconds * generator.choice([1, 1, generator.random()])
        assert seconds_left >= -1e-9


def test_the_run_goes_on_past_a_step_that_hangs_or_prints_nonsense(tmp_path):
    assert start(tmp_path, 12, "exec sleep 60", "echo no json", "true").wait(30) == 0
    assert [verdict for verdict, _ in rows(tmp_path)] == ["FAILED", "passed", "FAILED", "passed"]
    assert "stopped after 1 s" in rows(tmp_path)[0]


def test_a_killed_run_leaves_what_had_finished_and_names_what_had_not(tmp_path):
    process = start(tmp_path, 100, "echo times > kept.h5", "echo rank $$ is waiting; exec sleep 60", "true")
    log = tmp_path / "report-log.txt"
    deadline = time.monotonic() + 30
    while not log.exists() or not log.read_text().endswith("is waiting\n"):
        if time.monotonic() > deadline:
            process.kill()
            pytest.fail("the running command's output did not reach the log")
        time.sleep(0.05)
    process.kill()
    process.wait()
    os.kill(int(log.read_text().split()[-3]), signal.SIGKILL)
    assert rows(tmp_path)[0][0] == "passed"
    assert rows(tmp_path)[1:] == [("not run", "it was running"), ("not run", "it was not reached")]
    assert "not finished" in (tmp_path / "report.md").read_text()
    with zipfile.ZipFile(tmp_path / "report-files.zip") as files:
        assert files.read("kept.h5") == b"times\n"
