"""What is drawn is read back from the figures, and compared with the programs' own output."""

import numpy as np
import pytest
from apps.test_import import nccl_log
from edits import add_copy, only_run, put, put_cell, set_samples
from matplotlib.patches import Rectangle

import plumbline
from plumbline import figures, units


def panels(file, name):
    chart = figures.draw(plumbline.load(file), name)
    return {axes.get_title("left"): axes for axes in chart.figure.axes}


def panel(file, name):
    (axes,) = panels(file, name).values()
    return axes


def shown(programs, file, **match):
    results = programs.json("planner", "show", file)["results"]
    return [row for row in results if match.items() <= row.items()]


def row_names(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def points(lines):
    return np.array(sorted(tuple(point) for line in lines for point in line.get_xydata()))


@pytest.mark.parametrize(
    ("name", "key"), [("busbw", "busbw_bytes_per_second"), ("latency", "median_seconds")]
)
def test_a_collectives_line_is_the_planners(programs, measured, name, key):
    drawn = panels(measured("collectives"), name)
    assert list(drawn) == ["all_gather", "all_reduce"]
    for operation, axes in drawn.items():
        rows = shown(programs, measured("collectives"), name=operation)
        assert points(axes.lines) == pytest.approx(np.array([(row["size_bytes"], row[key]) for row in rows]))
        outer = axes.collections[0].get_paths()[0].vertices
        for row in rows:
            edge = (
                row["p95_seconds"]
                if name == "latency"
                else row[key] * row["median_seconds"] / row["p95_seconds"]
            )
            assert np.isclose(outer, (row["size_bytes"], edge), atol=0).all(axis=1).any()


def test_operations_of_one_size_are_bars(programs):
    words = ["--collective", "all_reduce", "broadcast", "-b", "4K", "-e", "4K", "-n", 5]
    rows = programs.json("commsbench", *words, ranks=2)["results"]
    axes = panel(programs.folder / "run.h5", "busbw")
    assert row_names(axes) == ["all_reduce, 4 KiB", "broadcast, 4 KiB"]
    assert axes.containers[0].datavalues == pytest.approx([row["busbw_bytes_per_second"] for row in rows])


def test_the_newest_clean_and_complete_run_is_drawn(copied):
    file = copied("collectives")
    for name, seconds, is_shared in (("clean", 2.0, 0), ("shared", 3.0, 1), ("cancelled", 4.0, 0)):
        with only_run(other := copied("collectives", "other.h5")) as run:
            run.attrs["state"] = "interrupted" if name == "cancelled" else "complete"
            set_samples(run, 0, seconds)
            put_cell(run, "measurements", "oversubscribed", 0, is_shared)
        add_copy(file, other, name, f"2100-01-0{seconds:.0f}")
    assert points(panels(file, "latency")["all_reduce"].lines)[0].tolist() == [64, 2]


def test_a_cancelled_run_does_not_replace_a_layer(copied):
    file = copied("layer")
    drawn = panel(file, "layer").containers[0].datavalues.tolist()
    with only_run(other := copied("layer", "other.h5")) as run:
        run.attrs["state"] = "interrupted"
        run["measurements/median_seconds"][:] *= 30
    add_copy(file, other, "cancelled", "2100-01-01")
    assert panel(file, "layer").containers[0].datavalues.tolist() == drawn


def test_more_series_than_colours_get_more_panels(programs):
    for number in range(10):
        (programs.folder / f"{number}.log").write_text(
            nccl_log(gpu=f"GPU ${number}$", busbw=(number + 1) * 1e10)
        )
    programs.run("planner", "import", *programs.folder.glob("*.log"))
    all_axes = figures.draw(plumbline.load(programs.folder / "run.h5"), "busbw").figure.axes
    assert [len({line.get_color() for line in axes.lines}) for axes in all_axes] == [8, 2]


def set_link_rates(run, rate_of):
    links = run["links"]
    for row, *ends in zip(links["measurement"], links["source_rank"], links["destination_rank"], strict=True):
        set_samples(run, row, run["measurements/bytes"][row] / rate_of(*ends))


def test_a_cell_is_the_slowest_pair_from_the_rows_host_to_the_columns(copied):
    with only_run(file := copied("matrix")) as run:
        put(run, "ranks", host=["a", "a", "b", "b"])
        set_link_rates(run, lambda source, destination: 1e9 * (10 + 4 * source + destination))
    cells = [axes.images[0].get_array().filled(0) / 1e9 for axes in panels(file, "links").values()]
    assert np.array(cells) == pytest.approx(np.array([[[0, 12], [18, 0]], [[0, 11], [14, 0]]]))


def test_suspects_and_failed_links_are_marked_where_they_are(copied):
    with only_run(file := copied("matrix")) as run:
        put(run, "ranks", host=["n1", "n2", "n3", "n4"])
        reasons = ["slow", "link: slow from n4 to n1 only"]
        put(run, "suspects", kind=["node", "link"], hosts=["n2", "n4,n1"], component=["", ""], reason=reasons)
        put_cell(run, "measurements", "status", run["links/measurement"][0], "wrong_data")
        failed = [run["links/destination_rank"][0], run["links/source_rank"][0]]
    axes = panel(file, "links")
    assert [patch.get_bbox().bounds for patch in axes.patches] == [(-0.5, 0.5, 4, 1), (0.5, -0.5, 1, 4)]
    assert {line.get_marker(): line.get_xydata().tolist() for line in axes.lines} == {
        "o": [[0, 3]],
        "X": [failed],
    }


def test_a_link_that_was_measured_again_shows_its_slowest_reading(copied):
    with only_run(file := copied("matrix")) as run:
        set_link_rates(run, lambda source, destination: 1e9 * (1 + source))
        put(run, "links", source_rank=[0] * 12, destination_rank=[1] * 12)
    assert panel(file, "links").images[0].get_array().compressed() == pytest.approx([1e9])


def test_a_very_slow_link_of_an_acceptance_run_is_in_the_same_map(copied):
    with only_run(file := copied("matrix")) as run:
        run.attrs["verdict"] = "fail"
        put_cell(run, "measurements", "bytes", run["links/measurement"][0], 64)
        set_link_rates(run, lambda source, destination: 1e9)
    assert panel(file, "links").images[0].get_array().compressed() == pytest.approx([1e9] * 12)


def test_overlap_shows_each_side_and_both(programs, measured):
    times, _ = panels(measured("overlap"), "overlap").values()
    names = ["all_reduce_started", "repeated_gemm", "all_reduce+repeated_gemm"]
    for line, name in zip(times.lines, names, strict=False):
        expected = [row["median_seconds"] for row in shown(programs, measured("overlap"), name=name)]
        assert list(line.get_ydata()) == pytest.approx(expected)


def test_gemms_are_drawn_against_the_size_that_was_swept(programs, measured):
    axes = panel(measured("gemms"), "gemm")
    assert axes.get_xlabel() == "rows"
    for line, columns in zip(axes.lines, (32, 48), strict=True):
        rows = shown(programs, measured("gemms"), columns=columns)
        assert points([line]) == pytest.approx(
            np.array([(row["rows"], row["flops_per_second"]) for row in rows])
        )
    assert panel(measured("layers"), "gemm").get_xlabel() == "hidden"


def test_the_roofline_has_each_kernel_under_the_runs_peak(programs, measured):
    lines, rows = panel(measured("gemms"), "roofline").lines, shown(programs, measured("gemms"))
    expected = sorted((row["flops"] / row["bytes"], row["flops_per_second"]) for row in rows)
    assert points(lines[-1:]) == pytest.approx(np.array(expected))
    (intensity, rate), _, (_, peak) = lines[0].get_xydata()
    assert peak == pytest.approx(rows[0]["peak_flops_per_second"])
    assert rate / intensity == pytest.approx(min(row["peak_bytes_per_second"] for row in rows))


def test_a_layers_bars_add_up_to_its_total_with_its_norm_twice(programs, measured):
    axes = panel(measured("layer"), "layer")
    for bars, direction in zip(axes.containers, ("forward", "backward"), strict=True):
        seconds = {
            row["name"]: row["median_seconds"]
            for row in shown(programs, measured("layer"), **{"pass": direction})
        }
        widths = dict(zip(row_names(axes), bars.datavalues, strict=True))
        assert sum(widths.values()) == pytest.approx(seconds["layer_total"])
        assert direction == "backward" or widths["layer_norm"] == pytest.approx(2 * seconds["layer_norm"])


def test_a_sweep_of_layers_leaves_out_the_sizes_that_advice_tried(measured):
    axes = panel(measured("layers"), "layer")
    assert [label.get_text() for label in axes.get_xticklabels()] == ["48", "64", "128", "192"]
    assert axes.patches[-1].get_data().values == pytest.approx([1] * 4)


def test_the_verdict_leads_with_what_failed(measured):
    profile = plumbline.load(measured("accept"))
    chart = figures.draw(profile, "acceptance")
    (axes,) = chart.figure.axes
    assert chart.title.startswith("Acceptance: fail") and row_names(axes)[0].startswith("gemm")
    (rate,) = profile.checks.query("name == 'gemm'")["measured"]
    assert [bar.get_width() for bar in axes.patches if isinstance(bar, Rectangle)] == pytest.approx(
        [rate / 1e15, 1.5]
    )
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[1, 0]], [[1, 1]]]


def test_a_whole_layer_is_held_against_the_sum_of_its_blocks(programs, measured):
    rows = plumbline.load(measured("layer")).predictions
    for side, name in (("measured", "layer"), ("predicted", "layer_total")):
        assert list(rows[side]) == [
            row["median_seconds"] for row in shown(programs, measured("layer"), name=name)
        ]


def heading(file, name):
    return figures.draw(plumbline.load(file), name).figure.texts[0].get_text()


def test_trained_steps_are_as_transformerbench_printed_them(programs, copied):
    file = copied("model")
    programs.run("planner", "--profiles", file, "--save-plan", "plan.json", "--pp", 2)
    words = ["--plan", "plan.json", "--top", 2, "--steps", 3]
    plans = programs.json("transformerbench", *words, ranks=2)["plans"]
    step, memory, *parts = panels(file, "predicted").values()
    rows = plumbline.load(file).predictions
    assert len(plans) == len(parts) == 2 and "tiny, layers=2" in heading(file, "predicted")
    for index, plan in enumerate(plans):
        own = rows[rows["measurement"] == index]
        for side, (name, prefix) in enumerate({"measured": "", "predicted": "predicted_"}.items()):
            for axes, text in (
                (step, units.seconds(plan[f"{prefix}step_seconds"])),
                (memory, units.size(plan[f"{prefix}peak_bytes"])),
            ):
                assert axes.texts[2 * side + index].get_text().startswith(text)
            read = {f"{row.part}_seconds": getattr(row, name) for row in own.itertuples() if row.part}
            assert read == pytest.approx(plan[f"{prefix}breakdown"])
        assert "pipeline idle" in row_names(parts[index])
        errors = own.groupby("quantity")["error_share"].sum()
        error = plan["predicted_step_seconds"] / plan["step_seconds"] - 1
        assert [errors["part"], errors["step"]] == pytest.approx([error, error], abs=1e-6)

    programs.run("transformerbench", *words, ranks=2)
    assert len(set(row_names(panels(file, "predicted")["Step time"]))) == 4


@pytest.mark.parametrize("is_shared", [0, 1])
def test_a_prediction_says_if_its_measurement_shared_cpus(copied, is_shared):
    with only_run(file := copied("layer")) as run:
        run["measurements/oversubscribed"][:] = is_shared
    assert ("shared CPUs" in heading(file, "predicted")) == is_shared


def test_ways_of_timing_are_named_and_never_share_a_line_or_a_roof(programs, measured):
    profile = plumbline.load(measured("model"), measured("collectives"), measured("gemms"))
    (legend,) = figures.draw(profile, "latency").figure.legends
    assert {"timed alone", "timed as in a step"} <= {text.get_text() for text in legend.texts}
    assert "timed" not in heading(measured("collectives"), "latency")
    titles = [axes.get_title("left") for axes in figures.draw(profile, "roofline").figure.axes]
    assert sorted("timed as in a step" in " ".join(title.split()) for title in titles) == [False, True]


def test_without_probes_the_roof_is_the_best_of_the_kernels(programs, measured):
    rows = [row for row in shown(programs, measured("model")) if row.get("bytes_per_second")]
    (intensity, rate), _, (_, peak) = panel(measured("model"), "roofline").lines[0].get_xydata()
    assert peak == pytest.approx(max(row["flops_per_second"] for row in rows if row["flops"]))
    assert rate / intensity == pytest.approx(max(row["bytes_per_second"] for row in rows if not row["flops"]))


def test_steps_with_and_without_a_prediction_and_parts_that_one_side_lacks(copied):
    metrics = [
        (0, -1, "predicted_step_seconds", 0, 2.5, ""),
        (0, -1, "part_seconds", 1, 0.5, "waiting"),
        (0, -1, "part_seconds", 0, 1.5, "products"),
        (0, -1, "predicted_part_seconds", 0, 2.5, "products"),
        *((0, rank, "peak_bytes", 0, gibibytes * 2**30, "") for rank, gibibytes in enumerate([4, 3])),
        *(
            (0, rank, "predicted_peak_bytes", 0, gibibytes * 2**30, "")
            for rank, gibibytes in enumerate([2, 3])
        ),
    ]
    with only_run(file := copied("collectives")) as run:
        for row in (0, 1):
            set_samples(run, row, 2.0 + row)
            for column, text in {
                "operation": "training_step",
                "name": "TP 2",
                "sweep_point": f"plan {row + 1}",
            }.items():
                put_cell(run, "measurements", column, row, text)
        names = ["measurement", "rank", "name", "index", "value", "text"]
        put(run, "metrics", **dict(zip(names, zip(*metrics, strict=True), strict=True)))
    drawn = {
        title: [text.get_text() for text in axes.texts] for title, axes in panels(file, "predicted").items()
    }
    assert drawn == {
        "Step time": ["2.00 s", "3.00 s", "2.50 s (+25.0%)", "not predicted"],
        "Peak memory of the fullest rank": ["4 GiB", "3 GiB (-25.0%)"],
        "Parts of plan 1: TP 2": [
            "1.50 s",
            "500 ms",
            "2.50 s (+50.0% of the step)",
            "0 s (-25.0% of the step)",
        ],
    }
