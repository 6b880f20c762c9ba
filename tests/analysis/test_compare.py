"""`plumbline compare`, on real profiles whose samples are replaced by known ones."""

import csv
import json

import h5py
import numpy as np
import pytest
from apps.test_import import nccl_log
from edits import add_copy, only_run, put, put_cell, set_samples

import plumbline

ROWS, SAMPLES = 12, 40


@pytest.fixture
def simulated(copied):
    """A profile with a run for each of `levels`, which multiply the rows' times, as if on GPUs."""
    random = np.random.default_rng(1)

    def make(name, *levels, jitter=0.01, drift=0.0, device_kind="gpu"):
        for number, level in enumerate(levels):
            file = copied("collectives", "one.h5" if number else name)
            with only_run(file) as run:
                for row, factor in enumerate(np.broadcast_to(level, ROWS)):
                    wander = np.linspace(-drift, drift, SAMPLES) + random.normal(0, jitter, SAMPLES)
                    set_samples(run, row, 1e-5 * (row + 1) * factor * np.exp(wander))
                put(run, "measurements", oversubscribed=[0] * ROWS)
                put(run, "ranks", device_kind=[device_kind] * 2)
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


def test_a_change_that_no_row_shows_alone_is_found_in_their_pool(command, simulated):
    random = np.random.default_rng(3)
    before = simulated("before.h5", *np.exp(random.normal(0, 0.05, (3, ROWS))), drift=0.15)
    after = simulated("after.h5", *1.15 * np.exp(random.normal(0, 0.05, (3, ROWS))), drift=0.15)
    rows = plumbline.compare(plumbline.load(before), plumbline.load(after))
    assert (rows["change_share"] < rows["noise_share"]).all()
    assert list(rows["outcome"] == "slower") == list(rows["change_share"] > 0.05)
    assert ", pooled\n" in command("compare", before, after, status=1).stdout
    assert "Faster" in command("compare", after, before).stdout


@pytest.mark.parametrize(("threads", "factors"), [(1, (1.2, 1.55, 2)), (0, (1.3, 1.8, 2.5))])
def test_one_run_on_cpus_shows_only_a_large_change(command, simulated, threads, factors):
    def profile(name, *levels):
        with h5py.File(file := simulated(name, *levels, device_kind="cpu"), "r+") as root:
            for run in root["runs"].values():
                put(run, "measurements", threads=[threads] * ROWS)
        return file

    before, repeated = profile("before.h5", 1), profile("repeated.h5", 1, 1, 1)
    for factor, status, words in zip(factors, (0, 3, 1), ("could hide", "too few", "12 regr"), strict=True):
        after = profile("after.h5", factor)
        assert words in command("compare", before, after, status=status, has_answer=True).stdout
    assert outcomes(repeated, profile("after.h5", 1.15)) == ["unclear"] * ROWS
    assert outcomes(repeated, profile("after.h5", 1.15, 1.15)) == ["slower"] * ROWS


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


def test_an_earlier_fault_that_was_fixed_does_not_excuse_a_new_one(simulated):
    before, faulty, after = (simulated(name, 1) for name in ("before.h5", "faulty.h5", "after.h5"))
    for file in (faulty, after):
        with only_run(file) as run:
            put_cell(run, "measurements", "status", 0, "wrong_data")
    assert "broken" not in outcomes(faulty, after)
    add_copy(before, faulty, "old", "2000-01-01")
    assert outcomes(before, after)[0] == "broken" and "broken" not in outcomes(before, before)


@pytest.mark.parametrize("state", ["interrupted", "failed", "running"])
def test_a_later_run_that_did_not_finish_is_no_pass_and_gives_way_to_one_that_did(command, simulated, state):
    before, cancelled, after = simulated("before.h5", 1), simulated("x.h5", 0.1), simulated("after.h5", 1)
    with only_run(cancelled) as run:
        run.attrs["state"] = state
        put(run, "measurements", status=["ok"] * 2 + ["skipped"] * (ROWS - 2))
    assert "did not finish" in command("compare", before, cancelled, status=3, has_answer=True).stdout
    add_copy(after, cancelled, "cancelled", "2200-01-01")
    assert outcomes(before, after) == ["same"] * ROWS


@pytest.mark.parametrize(
    ("before", "after", "status", "words"),
    [
        ("pass", "fail:n2", 1, "was pass, and is now fail, with suspect node n2"),
        ("pass", "fail:n2 pass", 1, "is now fail"),
        ("pass", "fail:n2 incomplete", 1, "is now fail"),
        ("fail:n2 pass", "fail:n2", 1, "is now fail"),
        ("incomplete", "fail:n2", 1, "is now fail"),
        ("fail:n2", "fail:n3", 1, "suspect node n3"),
        ("fail:n2", "fail:n2", 0, "fail, as it was before"),
        ("fail:n2", "pass", 0, "is pass, and was fail"),
        ("pass", "incomplete", 3, "verdict is incomplete"),
        ("pass", "incomplete pass", 0, "is pass, and was pass"),
    ],
)
@pytest.mark.parametrize("has_times", [True, False])
def test_the_verdicts_of_acceptance_are_compared(command, copied, before, after, status, words, has_times):
    files = []
    for side, verdicts in (("before", before), ("after", after)):
        files.append(copied("accept", f"{side}.h5"))
        with only_run(files[-1]) as run:
            del run.file[run.name]
        for number, (verdict, _, host) in enumerate(own.partition(":") for own in verdicts.split()):
            with only_run(one := copied("accept", "one.h5")) as run:
                run.attrs["verdict"] = verdict
                put(run, "suspects", kind=["node"], hosts=[host], component=[""], reason=["slow"])
                put(run, "checks", suspect=[0] * len(run["checks/name"]))
                if not has_times:
                    put(run, "measurements", status=["skipped"] * len(run["measurements/status"]))
            add_copy(files[-1], one, f"{side}{number}", f"2100-01-0{number + 1}")
    assert words in command("compare", *files, "--output", "c.json", status=status, has_answer=True).stdout
    assert json.loads(files[0].with_name("c.json").read_text())["regressions"] == (status == 1)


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
