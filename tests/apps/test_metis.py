"""`planner metis`, and the import of Metis's and Sailor's layer profiles."""

import csv
import json

import h5py
import pytest

SIZES = ("--hidden_size", 1024, "--sequence_length", 1024, "--vocab_size", 1024)
FILES = ("--hostfile_path", "hosts", "--clusterfile_path", "cluster.json", "--profile_data_path", "profiles")
METIS = ("planner", "metis", *FILES, *SIZES, "--gbs", 16)


def write_cluster(programs, memory=16, bandwidth=10):
    nodes = {
        name: {
            "instance_type": name.upper(),
            "memory": memory,
            "intra_bandwidth": bandwidth,
            "inter_bandwidth": 1,
        }
        for name in ("fast", "slow")
    }
    (programs.folder / "cluster.json").write_text(json.dumps(nodes))


@pytest.fixture(autouse=True)
def small_cluster(programs):
    """Two fast GPUs and two that are three times slower, with four equal layers."""
    (programs.folder / "hosts").write_bytes(b"# two nodes\r\nfast slots=2\r\n\r\nslow 2")
    write_cluster(programs)
    (programs.folder / "profiles").mkdir()
    for gpu, slowness in (("FAST", 1), ("SLOW", 3)):
        for size in (1, 2, 4):
            times = [10.0 * slowness * size] * 4
            profile = {
                "model": {"parameters": {"parameters_per_layer_bytes": [10 * 2**20] * 4}},
                "execution_time": {
                    "layer_compute_total_ms": times,
                    "forward_backward_time_ms": sum(times),
                    "optimizer_time_ms": slowness,
                    "batch_generator_time_ms": 0.5,
                },
                "execution_memory": {"layer_memory_total_mb": [200 + 10 * size] * 4},
            }
            (programs.folder / "profiles" / f"DeviceType.{gpu}_tp1_bs{size}.json").write_text(
                json.dumps(profile)
            )


def evaluate(programs, command, plan, **options):
    (programs.folder / "plan.json").write_text(json.dumps(plan))
    return programs.json(*command, "--plan", "plan.json", **options)["plans"][0]


def test_the_winner_is_the_one_worked_out_by_hand(programs):
    answer = programs.json(
        *METIS, "--max_permute_len", 4, "--min_group_scale_variance", 1, "--model_name", "GPT"
    )
    best = answer["plans"][0]
    assert answer["optimal"] and answer["lower_bound"] == best["cost"]
    assert best["strategies"] == [[4, 1]] and sorted(best["mixed_stage_splits"][0]) == [2, 2, 6, 6]
    # Six samples of 40 ms, the update twice, 1.5 x 40 MiB at 10 MiB/ms, and one batch.
    assert best["cost"] == pytest.approx(240 + 2 + 6 + 0.5)
    costs = [plan["cost"] for plan in answer["plans"]]
    assert len(costs) == 10 and costs == sorted(costs)
    assert programs.json(*METIS, "--lead_file", "DeviceType.SLOW_tp1_bs2.json")[
        "lower_bound"
    ] == pytest.approx(252.5)


def test_every_listed_plan_gets_the_same_cost_again(programs):
    for variant in ((), ("--homogeneous",)):
        answer = programs.json(*METIS, *variant, "--top", 5)
        for plan in answer["plans"]:
            assert evaluate(programs, METIS, plan) == plan
        assert evaluate(programs, METIS, answer) == answer["plans"][0]


def test_the_output_does_not_depend_on_the_hostfiles_order(programs):
    first = programs.run(*METIS, "--explain").stdout
    (programs.folder / "hosts").write_text("slow 2\nfast 2\n")
    assert programs.run(*METIS, "--explain").stdout == first


def test_the_tree_shows_memory_bounds_and_the_winner(programs):
    write_cluster(programs, memory=3)
    text = programs.run(*METIS, "--explain", "--top", 1, "--output", "plans.csv").stdout
    assert all(words in text for words in ("order SLOW, FAST", "over memory", "pruned", "tried"))
    with (programs.folder / "plans.csv").open() as table:
        (row,) = csv.DictReader(table)
    assert text.count("WINNER") == 1 and f"WINNER, {float(row['cost']):.3f}" in text


def test_a_time_limit_gives_a_plan_and_a_gap(programs):
    answer = programs.json(*METIS, "--time-limit", 0)
    assert not answer["optimal"] and answer["lower_bound"] <= 248.5 <= answer["plans"][0]["cost"]


def test_nothing_fitting_is_the_answer_no(programs):
    write_cluster(programs, memory=0.25)
    answer = programs.json(*METIS, "--explain", status=1)
    assert answer["plans"] == [] and "No plan fits in memory" in answer["reason"]


def test_bad_input_is_named(programs):
    assert "--gbs, --hidden_size" in programs.refusal("planner", "metis", *FILES)
    assert "--num_layers is 5, but the profiles have 4" in programs.refusal(*METIS, "--num_layers", 5)
    assert "--lead_file x.json" in programs.refusal(*METIS, "--lead_file", "x.json")
    assert "overwrite an input" in programs.refusal(*METIS, "--output", "cluster.json")
    (programs.folder / "profiles" / "DeviceType.SLOW_tp1_bs1.json").unlink()
    assert "DeviceType.SLOW_tp1_bs1.json" in programs.refusal(*METIS, "--max_profiled_batch_size", 1)
    for size in (2, 4):
        (programs.folder / "profiles" / f"DeviceType.SLOW_tp1_bs{size}.json").unlink()
    assert "SLOW GPUs, but there are profiles only of FAST" in programs.refusal(*METIS)
    write_cluster(programs, bandwidth=5312500000.0)
    assert "intra_bandwidth" in programs.refusal(*METIS)
    (programs.folder / "hosts").write_text("gone 2")
    assert "'gone' has no entry" in programs.refusal(*METIS)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"node_sequence": ["FAST", "FAST"]}, "node_sequence"),
        ({"strategies": [[2, 0], [2, 1]]}, "strategies"),
        ({"strategies": [[2, 1], [4, 1]]}, "6 GPUs but the hostfile has 4"),
        ({"device_groups": [1, 3]}, "device_groups"),
        ({"batches": 0}, "batches"),
        ({"batches": 16}, "more replicas than"),
        ({"batches": 1}, "DeviceType.FAST_tp1_bs8.json"),
        ({"layer_partition": [0, 4]}, "layer_partition"),
    ],
)
def test_a_bad_plan_is_named(programs, change, named):
    plan = {
        "node_sequence": ["FAST", "SLOW"],
        "strategies": [[2, 1]] * 2,
        "batches": 2,
        "layer_partition": [0, 3, 4],
    }
    (programs.folder / "plan.json").write_text(json.dumps(plan | change))
    assert named in programs.refusal(*METIS, "--plan", "plan.json")


def test_both_kinds_of_layer_profile_are_imported_once(programs):
    (programs.folder / "times.csv").write_text(
        "model,gpu,micro_batch,tp,layer,forward_seconds,backward_seconds,update_seconds\ntoy,T4,1,1,0,0.25,0.5,0.1\n"
    )
    assert "lacks sizes" in programs.run("planner", "import", "profiles", "times.csv").stderr
    files = sorted(programs.folder.glob("profiles/*"))
    assert "in place of 2" in programs.run("planner", "import", *files).stderr
    with h5py.File(programs.folder / "run.h5") as profile:
        assert len(profile["runs"]) == 3
    rows = programs.json("planner", "show", "run.h5")["results"]
    times = {(row["device"], row["pass"], row["shape"]): row["median_seconds"] for row in rows}
    assert times["SLOW", "forward_backward", "tp=1 micro_batch=2 layer=3"] == pytest.approx(0.06)
    assert times["T4", "backward", "tp=1 micro_batch=1 layer=0"] == 0.5
    assert len(times) == 6 * 5 + 3


def published_cases(reference_data):
    folder = reference_data / "metis"
    expected = json.loads((folder / "expected.json").read_text())
    for case in expected["cases"]:
        paths = (folder / case[key] for key in ("hostfile", "clusterfile", "profile_dir"))
        flags = case["args"] | dict(
            zip(("hostfile_path", "clusterfile_path", "profile_data_path"), paths, strict=True)
        )
        words = (f"--{name}={value}" for name, value in flags.items())
        yield case, ("planner", "metis", *words, "--lead_file", case["lead_file"]), expected


def test_metis_own_figures_are_reproduced(programs, reference_data):
    for case, command, _ in published_cases(reference_data):
        for plan in (*case["plans"], case["reported_best"], case["best_well_formed"], case["optimum"]):
            evaluated = evaluate(programs, command, plan)
            for key in ("cost", "terms", "memory_demand_mb", "memory_capacity_mb"):
                assert evaluated[key] == pytest.approx(plan[key], rel=1e-9), (case["name"], plan)
            for key in plan.keys() & {"mixed_stage_splits", "fits", "faults"}:
                assert evaluated[key] == plan[key], (case["name"], plan)
        for plan in case["plans_without_cost"]:
            (programs.folder / "plan.json").write_text(json.dumps(plan))
            assert "has no cost" in programs.refusal(*command, "--plan", "plan.json")


def test_every_published_optimum_is_found(programs, reference_data):
    warnings = {}
    for case, command, _ in published_cases(reference_data):
        answer = programs.json(*command)
        assert answer["optimal"] and answer["plans"][0]["cost"] == pytest.approx(
            case["optimum"]["cost"], rel=1e-9
        )
        assert all(plan["fits"] and not plan["faults"] for plan in answer["plans"])
        warnings[case["name"]] = " ".join(answer["warnings"])
    assert "spans nodes and GPU types" in warnings["trace-32"] and "needs 85234 MB" in warnings["a100-16"]


def test_the_homogeneous_variant_is_metis_own_without_its_empty_stages(programs, reference_data):
    _, command, expected = next(
        each for each in published_cases(reference_data) if each[0]["name"] == "a100-16"
    )
    plans = expected["homogeneous_variant"]["plans"]
    for plan in plans:
        assert evaluate(programs, command, plan)["cost"] == pytest.approx(plan["cost"], rel=1e-9)
    ranked = programs.json(*command, "--homogeneous", "--top", 100)["plans"]
    assert [plan["cost"] for plan in ranked] == pytest.approx(
        [plan["cost"] for plan in plans if plan["pp"] <= 10]
    )


def test_sailors_published_profiles_are_imported_whole(programs, reference_data):
    folder = reference_data / "measured-runs" / "sailor"
    rows = programs.json("planner", "import", folder)["results"]
    with (folder / "layer_times.csv").open() as table:
        forward = [float(row["forward_seconds"]) for row in csv.DictReader(table)]
    assert sorted(row["median_seconds"] for row in rows if row["pass"] == "forward") == sorted(forward)
