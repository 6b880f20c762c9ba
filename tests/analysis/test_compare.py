"""`plumbline compare`, on real profiles whose samples are replaced by known ones."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from apps.test_import import nccl_log
from edits import add_copy, only_run, put, put_cell, set_samples

import plumbline
from plumbline import noise

ROWS, SAMPLES = 12, 40


@pytest.fixture
def simulated(copied):
    """A profile with a run for each of `levels`, which multiply the rows' times."""
    random = np.random.default_rng(1)

    def make(name, *levels, jitter=0.01, drift=0.0):
        for number, level in enumerate(levels):
            file = copied("collectives", "one.h5" if number else name)
            with only_run(file) as run:
                for row, factor in enumerate(np.broadcast_to(level, ROWS)):
                    wander = np.linspace(-drift, drift, SAMPLES) + random.normal(0, jitter, SAMPLES)
                    set_samples(run, row, 1e-5 * (row + 1) * factor * np.exp(wander))
                put(run, "measurements", oversubscribed=[0] * ROWS)
                run.parent.move(run.name, f"{name[0]}0")
            if number:
                add_copy(file.with_name(name), file, f"{name[0]}{number}", f"2100-01-0{number}")
        return file.with_name(name)

    return make


def outcomes(before, after, **options):
    return list(plumbline.compare(plumbline.load(before), plumbline.load(after), **options)["outcome"])


def test_a_real_profile_equals_itself(command, measured):
    answer = json.loads(
        command("compare", measured("layer"), measured("layer"), "--threshold", 0, "--json").stdout
    )
    assert answer["regressions"] == 0
    assert {(row["outcome"], row["change_share"]) for row in answer["results"]} == {("same", 0)}


def test_one_slow_row_is_named_with_its_change(command, simulated, tmp_path):
    before, after = simulated("before.h5", 1), simulated("after.h5", [1] * 8 + [1.2] + [1] * 3)
    text = command("compare", before, after, "--output", "c.csv", "--output_file", "c.json", status=1).stdout
    assert "all_gather 1 KiB" in text and text.endswith(
        "1 regression beyond the noise and the threshold of 5%.\n"
    )
    (row,) = (
        row for row in json.loads((tmp_path / "c.json").read_text())["results"] if row["outcome"] != "same"
    )
    assert row["change_share"] == pytest.approx(0.2, abs=0.01)
    assert len(list(csv.DictReader((tmp_path / "c.csv").read_text().splitlines()))) == ROWS
    assert "Faster" in command("compare", after, before).stdout
    command("compare", before, after, "--threshold", 0.25)


def test_a_slowdown_of_everything_is_not_taken_for_noise(simulated):
    assert outcomes(simulated("before.h5", 1), simulated("after.h5", 1.1)) == ["slower"] * ROWS


def test_samples_that_drift_hide_a_change_that_steady_ones_show(simulated):
    before, after = simulated("before.h5", 1, drift=0.15), simulated("after.h5", 1.2, drift=0.15)
    assert outcomes(before, after) == ["unclear"] * ROWS


def test_runs_that_differ_widen_the_noise_however_tight_their_samples(simulated):
    before = simulated("before.h5", 0.8, 1, 1.25)
    assert outcomes(before, simulated("after.h5", 1.2, 1.3, 1.1)) == ["unclear"] * ROWS
    assert outcomes(before, simulated("again.h5", 2.2, 2.3, 2.1)) == ["slower"] * ROWS


def test_a_cpus_kernels_get_more_room_until_they_are_repeated(simulated):
    files = [simulated("before.h5", 1), simulated("after.h5", 1.3), simulated("again.h5", 1.4)]
    for file in files:
        with only_run(file) as run:
            put(run, "measurements", threads=[1] * ROWS)
    assert (outcomes(*files[:2]), outcomes(*files[::2])) == (["unclear"] * ROWS, ["slower"] * ROWS)
    add_copy(files[0], shutil.copy(files[0], files[0].with_name("repeat.h5")), "repeat", "2100-01-01")
    assert outcomes(*files[:2]) == ["slower"] * ROWS


def test_a_kernel_is_compared_whether_or_not_it_was_repeated_in_rounds(simulated):
    files = [simulated("before.h5", 1), simulated("after.h5", 2)]
    timings = [("slowest_rank", "converged"), ("mean_over_rounds", "rounds")]
    for file, (statistic, stop_reason) in zip(files, timings, strict=True):
        with only_run(file) as run:
            put(run, "measurements", family=["kernel"] * ROWS)
            put(run, "measurements", statistic=[statistic] * ROWS, stop_reason=[stop_reason] * ROWS)
    assert outcomes(*files) == ["slower"] * ROWS


def test_runs_that_both_files_hold_do_not_dilute_the_new_one(simulated):
    before, after = simulated("before.h5", 1), simulated("after.h5", 1.15)
    add_copy(after, before, "b0", "2000-01-01")
    rows = plumbline.compare(plumbline.load(before), plumbline.load(after))
    assert set(zip(rows["outcome"], rows["after_runs"], strict=True)) == {("slower", 1)}


def test_a_run_that_shared_its_cpus_gives_way_to_a_clean_one(simulated):
    after, busy = simulated("after.h5", 1), simulated("x.h5", 9)
    with only_run(busy) as run:
        put(run, "measurements", oversubscribed=[1] * ROWS)
    add_copy(after, busy, "busy", "2200-01-01")
    assert outcomes(simulated("before.h5", 1), after) == ["same"] * ROWS


def test_new_wrong_data_is_a_regression_and_a_skipped_row_is_not(command, simulated):
    before, after = simulated("before.h5", 1), simulated("after.h5", 1)
    with only_run(after) as run:
        put_cell(run, "measurements", "status", 1, "skipped")
    assert "1 measured only before" in command("compare", before, after).stdout
    with only_run(after) as run:
        put_cell(run, "measurements", "status", 0, "wrong_data")
    assert "all_reduce 64 B: wrong_data" in command("compare", before, after, status=1).stdout
    command("compare", after, after)


def test_profiles_with_nothing_in_common_do_not_pass(command, copied):
    before, after = copied("collectives", "before.h5"), copied("collectives", "after.h5")
    assert "give a share" in command("compare", before, after, "--threshold", "nan", status=2).stderr
    with only_run(after) as run:
        put(run, "measurements", device=["another"] * ROWS)
    assert "their device differs" in command("compare", before, after, status=2).stderr


@pytest.mark.parametrize(
    ("settings", "status"), [({"busbw": 97e9}, 0), ({"busbw": 80e9}, 1), ({"wrong_size": 2**20}, 1)]
)
def test_text_logs_are_compared(command, tmp_path, settings, status):
    (tmp_path / "before.log").write_text(nccl_log())
    (tmp_path / "after.log").write_text(nccl_log(**settings))
    command("compare", "before.log", "after.log", status=status)


@pytest.mark.parametrize(
    ("tail", "degrees", "tabled"), [(0.05, 12, 1.782), (0.001, 12, 3.930), (0.0005, 30, 3.646)]
)
def test_the_t_quantile_is_that_of_the_tables(tail, degrees, tabled):
    assert noise.student_quantile(tail, np.array([degrees]))[0] == pytest.approx(tabled, rel=0.01)


@pytest.mark.parametrize(("count", "trials"), [(1, 1000), (3, 400), (300, 100)])
def test_false_alarms_stay_rare_however_many_rows_there_are(count, trials):
    """Each run has an offset of its own and one for each row, and its samples show neither."""
    random, alarms = np.random.default_rng(2), 0
    for _ in range(trials):
        sides = random.normal(0, 0.03, (2, 3, 1)) + random.normal(0, 0.05, (2, 3, count))
        change, between = np.diff(sides.mean(axis=1), axis=0)[0], sides.var(axis=1, ddof=1).mean(axis=0)
        same = {"kind": True, "operation": "a", "within": 0.0, "before_runs": 3, "after_runs": 3}
        same["is_cpu_kernel"] = False
        rows = pd.DataFrame({"change": change, "between": between, "before_seconds": np.arange(count)} | same)
        alarms += (change > noise.least_changes(rows)).any()
    assert alarms / trials < 0.05 + 2 * np.sqrt(0.05 * 0.95 / trials)
