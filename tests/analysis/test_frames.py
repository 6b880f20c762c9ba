"""`plumbline.load`, against `planner show --json` and plain h5py."""

import math
import random
import time

import h5py
import numpy as np
import pytest
from apps.test_import import nccl_log
from edits import only_run, put, put_cell, texts

import plumbline
from plumbline.profile import FRAMES

RENAMED = {
    "size_bytes": "bytes",
    "samples": "samples_per_rank",
    "case": "sweep_point",
    "nodes": "group_nodes",
}
DERIVED = [
    *("algbw_bytes_per_second", "busbw_bytes_per_second", "flops_per_second", "bytes_per_second"),
    *("peak_share", "peak_flops_per_second", "peak_bytes_per_second", "layer_share"),
]


def assert_same_as_shown(programs, file):
    shown = programs.json("planner", "show", file)
    profile = plumbline.load(file)
    assert list(profile.runs["run"]) == [run["id"] for run in shown["runs"]]
    rows = profile.measurements[profile.measurements["family"] != "probe"]
    # The planner lists a run's kernels before its collectives.
    rows = rows.assign(order=rows["run"].factorize()[0] * 2 + rows["algbw_bytes_per_second"].notna())
    rows = rows.sort_values("order", kind="stable").to_dict("records")
    assert len(rows) == len(shown["results"]) > 0
    for ours, theirs in zip(rows, shown["results"], strict=True):
        expected = dict.fromkeys(DERIVED) | {RENAMED.get(key, key): value for key, value in theirs.items()}
        for key, value in expected.items():
            own = ours.get(key, ours.get(f"shape_{key}"))
            if key in DERIVED and value is None:
                assert math.isnan(own), key
            elif own is not None and value is not None and key not in ("threads", "ranks"):
                assert own == (pytest.approx(value, rel=1e-12) if isinstance(value, float) else value), key
    return profile


@pytest.mark.parametrize(
    "name", ["collectives", "overlap", "matrix", "gemms", "layer", "layers", "model", "accept"]
)
def test_every_figure_is_the_planners(programs, measured, name):
    assert_same_as_shown(programs, measured(name))


def test_the_roofline_of_cold_caches_is_the_planners(programs):
    programs.run("gemmbench", "-m", 8, 64, "-n", 64, "-k", 64, "--cache", "cold", "--num_iterations", 1)
    assert assert_same_as_shown(programs, programs.folder / "run.h5").measurements["peak_share"].notna().all()


def test_an_imported_log_has_its_own_bandwidth_and_no_samples(programs):
    (programs.folder / "a.log").write_text(nccl_log(busbw=123e9))
    programs.run("planner", "import", "a.log")
    profile = assert_same_as_shown(programs, programs.folder / "run.h5")
    assert list(profile.measurements["busbw_bytes_per_second"]) == pytest.approx([123e9] * 6, rel=1e-3)
    assert profile.samples.empty


def test_the_b200_logs_peak_where_they_say(programs, reference_data):
    programs.run("planner", "import", *reference_data.glob("nccl-logs/*-b200.log"), status=1)
    rows = assert_same_as_shown(programs, programs.folder / "run.h5").measurements
    peaks = rows.query("operation == 'all_reduce' and variant == ''").groupby("group_ranks")[
        "busbw_bytes_per_second"
    ]
    assert peaks.max().to_dict() == pytest.approx({8: 841.05e9, 16: 169.91e9}, rel=1e-4)


@pytest.mark.parametrize("name", ["collectives", "gemms", "matrix"])
def test_the_samples_are_the_files_and_give_its_statistics(measured, name):
    profile = plumbline.load(measured(name))
    with h5py.File(measured(name)) as file:
        (run,) = file["runs"].values()
        table, expected = {key: column[:] for key, column in run["measurements"].items()}, []
        for row, length in enumerate(table["samples_per_rank"]):
            ranks = run["measurement_ranks"][table["rank_offset"][row] :][: table["rank_count"][row]]
            seconds = iter(run["samples"][table["sample_offset"][row] :])
            expected += [[row, rank, sample, next(seconds)] for rank in ranks for sample in range(length)]
    assert profile.samples[["measurement", "rank", "sample", "seconds"]].to_numpy().tolist() == expected
    rows = profile.measurements[::-1]
    percentiles = profile.summarize_samples(rows, lambda series: np.percentile(series, [50, 95], axis=1).T)
    assert percentiles == pytest.approx(rows[["median_seconds", "p95_seconds"]].to_numpy(), rel=1e-12)


def test_overlaps_and_links_are_those_that_commsbench_prints(programs):
    words = [
        "--mode",
        "comms-compute",
        "-b",
        "64K",
        "-e",
        "256K",
        "--mm-dim",
        64,
        "--num-compute",
        4,
        "-n",
        50,
    ]
    overlaps = programs.json("commsbench", *words, ranks=2)["overlaps"]
    links = programs.json("commsbench", "--matrix", "-b", "4K", "-e", "4K", "-n", 5, ranks=2)["links"]
    profile = plumbline.load(programs.folder / "run.h5")
    for frame, printed, keys in (
        (profile.overlaps, overlaps, ["hidden_share", "hidden_share_error", "compute_slowdown_ratio"]),
        (profile.links, links, ["source_rank", "destination_rank", "bytes_per_second"]),
    ):
        assert frame[keys].to_numpy() == pytest.approx(
            np.array([[row[key] for key in keys] for row in printed])
        )


def test_a_row_with_wrong_data_has_no_time_rate_or_samples(copied):
    file = copied("collectives")
    with only_run(file) as run:
        put_cell(run, "measurements", "status", 3, "wrong_data")
    profile = plumbline.load(file)
    assert (
        profile.measurements.loc[3, ["median_seconds", "p99_seconds", "busbw_bytes_per_second"]].isna().all()
    )
    assert set(profile.samples["measurement"]) == set(profile.measurements["measurement"]) - {3}


def test_a_killed_run_is_read_from_its_side_file_through_a_link(programs, copied):
    file = copied("gemms")
    with programs.start("gemmbench", "-m", 32, "-n", 32, "--k_range", 1, 20000, 1, "--threads", 1) as process:
        deadline = time.monotonic() + 60
        while len(plumbline.load(file).measurements.query("family == 'kernel'")) <= 6:
            assert time.monotonic() < deadline
            time.sleep(0.3)
        process.kill()
    (programs.folder / "link.h5").symlink_to("run.h5")
    profile = assert_same_as_shown(programs, programs.folder / "link.h5")
    assert list(profile.runs["state"]) == ["complete", "running"]


@pytest.mark.parametrize(("step", "notes"), [(1, "side"), (0, ""), (-1, "")])
def test_the_higher_revision_of_a_run_wins(copied, step, notes):
    file, side = copied("gemms"), copied("gemms", "side")
    with only_run(side) as run:
        run.attrs.update(revision=run.attrs["revision"] + step, notes="side")
        name = f"run.h5.{run.name.rpartition('/')[2]}.{run.attrs['revision']}.side"
    side.rename(side.with_name(name))
    assert list(plumbline.load(file, file).runs["notes"]) == [notes]


def test_a_damaged_or_misnamed_side_file_is_left_out_with_a_warning(copied):
    file = copied("gemms")
    copied("layer", "run.h5.other.7.side")
    file.with_name("run.h5.cut.7.side").write_bytes(file.read_bytes()[:5000])
    with pytest.warns(plumbline.ProfileWarning) as caught:
        assert len(plumbline.load(file).runs) == 1
    assert ["is damaged" in str(warning.message) for warning in caught] == [True, False]


def test_what_a_later_release_adds_is_ignored_and_other_types_are_read(copied, measured):
    file = copied("collectives")
    with only_run(file) as run:
        table = run["measurements"]
        put(
            run, "measurements", novelty=[1], bytes=table["bytes"][:].astype(float), name=texts(table["name"])
        )
        put(run, "novelties", name=["a"])
        run.attrs["program"] = "commsbench"
    assert plumbline.load(file).measurements.equals(plumbline.load(measured("collectives")).measurements)


def test_a_profile_without_runs_has_every_column(copied, measured):
    file = copied("collectives")
    with only_run(file) as run:
        del run.file[run.name]
    empty, full = plumbline.load(file), plumbline.load(measured("collectives"))
    for name in FRAMES:
        assert (len(getattr(empty, name)), list(getattr(empty, name))) == (0, list(getattr(full, name)))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda run: run.file.attrs.modify("format_version", 2),
            "version 2, and this package reads version 1",
        ),
        (lambda run: run.file.attrs.pop("format"), "not a Plumbline profile"),
        (lambda run: run.attrs.pop("started"), "attribute started .* is missing"),
        (lambda run: run["measurements"].pop("bytes"), "measurements/bytes is missing"),
        (lambda run: put(run, "measurements", bytes=[1]), "differ in length"),
        (lambda run: put(run, "links", rail=["a"] * 12), "rail does not hold numbers"),
        (lambda run: put_cell(run, "links", "source_rank", 0, 4), "refer to rank 4"),
        (lambda run: put_cell(run, "links", "measurement", 0, -2), "refer to measurement -2"),
        (
            lambda run: put_cell(run, "measurements", "sample_offset", 0, 2**62),
            "samples that it does not have",
        ),
        (
            lambda run: put_cell(run, "measurements", "samples_per_rank", 0, 4),
            "samples_per_rank for each rank",
        ),
    ],
)
def test_what_the_planner_refuses_is_refused(programs, copied, edit, message):
    file = copied("matrix")
    with only_run(file) as run:
        edit(run)
    programs.refusal("planner", "show", file)
    with pytest.raises(plumbline.InputError, match=message):
        plumbline.load(file)


def test_a_flipped_bit_or_a_cut_is_refused_or_changes_nothing(measured, tmp_path):
    sound, expected = measured("gemms").read_bytes(), plumbline.load(measured("gemms"))
    chooser, file, refused = random.Random(1), tmp_path / "run.h5", 0
    for trial in range(30):
        damaged, position = bytearray(sound), chooser.randrange(len(sound))
        damaged[position] ^= 1 << chooser.randrange(8)
        file.write_bytes(damaged if trial % 5 else sound[:position])
        try:
            profile = plumbline.load(file)
        except plumbline.InputError:
            refused += 1
        else:
            assert profile.measurements.equals(expected.measurements) and profile.samples.equals(
                expected.samples
            )
    assert refused > 10


def test_runs_are_chosen_by_a_part_of_their_id(measured):
    profile = plumbline.load(measured("gemms"), measured("layer"))
    first, second = profile.runs["run"]
    assert set(profile.select(second[-8:]).measurements["run"]) == {second}
    for name, message in ((first[:2], "several runs"), ("none", "not a run")):
        with pytest.raises(plumbline.InputError, match=message):
            profile.select(name)
