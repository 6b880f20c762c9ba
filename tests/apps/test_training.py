"""From a profile to a saved plan, its run, and the calibration on that run."""

import json
import math
import os
import shutil

import h5py
import pytest
from conftest import BIN, TINY_GPT2, Programs

MIXTRAL = {
    "model_type": "mixtral",
    "num_hidden_layers": 4,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 32,
    "max_position_embeddings": 32,
    "vocab_size": 100,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
}
JOB = ["--model", "tiny.json", "--seq-length", 16, "--global-batch-size", 4]
MESSAGE_PARTS = {"tp_communication", "pipeline_transfers", "gradient_reduction", "weight_gather"}
SIMULATED_GPU = BIN.parent / "tests/backend/gpu/libsimulated_gpu.so"


@pytest.fixture(scope="module")
def planned_folder(tmp_path_factory):
    programs = Programs(tmp_path_factory.mktemp("planned"))
    programs.write_config(**TINY_GPT2 | {"n_layer": 4})
    programs.run("clusterbench", "profile", *JOB, "--micro-batch-size", 1, ranks=2)
    programs.run("planner", "--profiles", "run.h5", "--micro-batch-size", 1, "--save-plan", "plan.json")
    return programs.folder


@pytest.fixture
def planned(programs, planned_folder):
    shutil.copytree(planned_folder, programs.folder, dirs_exist_ok=True)
    return programs


def read_json(programs, name):
    return json.loads((programs.folder / name).read_text())


def test_the_first_plan_runs_beside_the_planners_own_numbers_with_no_profile_at_hand(planned):
    expected = planned.json("planner", "--profiles", "run.h5", "--micro-batch-size", 1)["plans"][0]
    saved = read_json(planned, "plan.json")
    (planned.folder / "plan.json").write_text(json.dumps(saved | {"profiles": []}), encoding="utf-16")
    (planned.folder / "run.h5").unlink()

    answer = planned.json("transformerbench", "--plan", "plan.json", ranks=2)

    assert len(answer["plans"]) == 1
    assert answer["predicted_step_seconds"] == pytest.approx(expected["step_seconds"])
    assert answer["predicted_breakdown"] == pytest.approx(expected["breakdown"])
    assert answer["predicted_peak_bytes"] == expected["peak_bytes"]
    assert answer["peak_bytes"] == pytest.approx(expected["peak_bytes"], rel=0.02)
    assert sum(answer["breakdown"].values()) == pytest.approx(answer["step_seconds"])
    assert answer["losses"][0] == pytest.approx(math.log(200), rel=0.02)
    assert len(answer["losses"]) == 6 and answer["losses"][-1] < answer["losses"][0]
    with h5py.File(planned.folder / "run.h5") as profile:
        (run,) = profile["runs"].values()
        names, values = run["metrics/name"].asstr()[:], run["metrics/value"][:]
        assert list(values[names == "loss"]) == answer["losses"]


def test_lora_trains_to_the_same_losses_with_zero_3_and_in_the_planned_memory(planned):
    runs = []
    for zero in (0, 3):
        words = ["--profiles", "run.h5", "--lora-rank", 4, "--zero", zero, "--save-plan", "lora.json"]
        expected = planned.json("planner", "predict", *words)
        runs.append(planned.json("transformerbench", "--plan", "lora.json", ranks=2))
        assert runs[-1]["peak_bytes"] == pytest.approx(expected["peak_bytes"], rel=0.02)
    assert runs[1]["losses"] == pytest.approx(runs[0]["losses"], rel=1e-5)
    assert runs[0]["losses"][-1] < runs[0]["losses"][0]


def parts_in(breakdown):
    """Those that took time, apart from waiting and the host's own work."""
    names = {name.removesuffix("_seconds") for name, seconds in breakdown.items() if seconds > 0}
    return names - {"host", "stragglers", "pipeline_idle"}


def test_the_top_plans_train_one_model_and_are_shown_and_calibrated_on(planned):
    words = ["--plan", "plan.json", "--top", 9, "--output", "run.h5", "--output", "top.json", "--steps", 3]
    text = planned.run("transformerbench", *words, ranks=2).stdout
    answer = read_json(planned, "top.json")
    plans = answer["plans"]
    assert [plan["plan"] for plan in plans] == [1, 2, 3]
    assert answer["fastest_plan"] == min(plans, key=lambda plan: plan["step_seconds"])["plan"]
    assert f"Plan {answer['fastest_plan']} was the fastest" in text
    for plan in plans:
        assert plan["losses"] == pytest.approx(answer["losses"], rel=1e-5)
        used, predicted = parts_in(plan["breakdown"]), parts_in(plan["predicted_breakdown"])
        # On a busy machine the ranks' clocks start apart, and a whole message may count as waiting.
        assert used - MESSAGE_PARTS == predicted - MESSAGE_PARTS
        assert used <= predicted
    assert any(parts_in(plan["breakdown"]) & MESSAGE_PARTS for plan in plans)
    assert text[text.index("Plan 1") :] in planned.run("planner", "show", "run.h5").stdout

    estimated = planned.json("planner", "predict", "--runs", "run.h5")["runs"]
    assert [run["step_seconds"] for run in estimated] == pytest.approx(
        [plan["predicted_step_seconds"] for plan in plans]
    )


def test_calibration_moves_the_prediction_towards_the_measured_steps(planned):
    plans = planned.json("transformerbench", "--plan", "plan.json", "--top", 3, "--steps", 2, ranks=2)[
        "plans"
    ]
    with h5py.File(planned.folder / "run.h5", "r+") as profile:
        (run,) = (run for run in profile["runs"].values() if len(run["measurements/name"]) == 3)
        run["measurements/median_seconds"][:] = [1.3 * plan["predicted_step_seconds"] for plan in plans]
    (fit,) = planned.json("planner", "--calibrate", "run.h5")["calibrations"]
    assert (fit["framework"], fit["runs"]) == ("plumbline", 3)
    assert fit["mean_error_before"] == pytest.approx(1 - 1 / 1.3)
    assert fit["mean_error_after"] < 0.05


def test_the_trace_has_the_planners_passes_in_the_planners_order(planned):
    layout = ["--pp", 2, "--vpp", 2, "--trace", "planned.json", "--save-plan", "plan.json"]
    planned.run("planner", "predict", "--profiles", "run.h5", *layout)
    planned.run("transformerbench", "--plan", "plan.json", "--trace", "measured.json", ranks=2)

    def passes(name):
        events = read_json(planned, name)["traceEvents"]
        spans = sorted(
            (e["tid"], e["ts"], e["name"]) for e in events if e.get("cat") in ("forward", "backward")
        )
        return [(track, name) for track, _, name in spans]

    assert len(passes("measured.json")) == 2 * 2 * 2 * 4
    assert passes("measured.json") == passes("planned.json")


def test_a_layout_given_directly_or_cut_down_is_estimated_from_the_profile(planned):
    layout = ["--pp", 2, "--recompute-granularity", "full"]
    expected = planned.json("planner", "predict", "--profiles", "run.h5", *JOB, "--set", "n_layer=2", *layout)
    planned.run("planner", "predict", "--profiles", "run.h5", *layout, "--save-plan", "plan.json")
    for words in ([*JOB, *layout], ["--plan", "plan.json"]):
        answer = planned.json("transformerbench", *words, "--layers", 2, "--steps", 1, ranks=2)
        assert answer["predicted_step_seconds"] == pytest.approx(expected["step_seconds"])
        assert answer["predicted_peak_bytes"] == expected["peak_bytes"]


def test_with_no_profile_only_memory_is_predicted(programs):
    programs.write_config()
    programs.run("planner", "memory", *JOB, "--gpus", 1, "--dtype", "fp32", "--save-plan", "plan.json")
    result = programs.run("transformerbench", "--plan", "plan.json", "--json")
    answer = json.loads(result.stdout)
    assert "no time is predicted" in result.stderr
    assert answer["predicted_step_seconds"] is None
    assert answer["peak_bytes"] == pytest.approx(answer["predicted_peak_bytes"], rel=0.02)


def test_a_stored_time_is_not_shown_for_other_work(planned):
    saved = read_json(planned, "plan.json")
    for plan in saved["plans"]:
        plan["trial"]["step_seconds"] = 1000
    edited = saved | {"job": saved["job"] | {"global_batch_size": 8}}
    elsewhere = saved | {"cluster": saved["cluster"] | {"device": "another CPU"}}
    for document, reason in ((edited, "was changed"), (elsewhere, "another CPU")):
        (planned.folder / "other.json").write_text(json.dumps(document))
        result = planned.run("transformerbench", "--plan", "other.json", "--steps", 1, "--json", ranks=2)
        assert reason in result.stderr
        assert json.loads(result.stdout)["predicted_step_seconds"] < 10


def test_bad_plans_are_refused_and_nothing_is_stored(planned):
    before = (planned.folder / "run.h5").read_bytes()
    whole = (planned.folder / "plan.json").read_text()
    (planned.folder / "cut.json").write_text(whole[: len(whole) // 2])
    huge = ["--model", "llama-3.1-405b", "--gpus", 2, "--dtype", "fp32", "--save-plan", "huge.json"]
    planned.run("planner", "memory", *huge)
    planned.run("planner", "predict", "--profiles", "run.h5", "--zero", 2, "--save-plan", "zero.json")
    (planned.folder / "mixed.json").write_text(
        '{"groups": [{"gpu": "H100", "gpus": 1}, {"gpu": "A100-80GB", "gpus": 1}]}'
    )
    planned.run("planner", *JOB, "--cluster", "mixed.json", "--save-plan", "types.json")
    for words, ranks, reason in [
        (["--plan", "plan.json"], None, "a plan for 2 ranks, and 1 was launched"),
        (["--plan", "plan.json"], 3, "a plan for 2 ranks, and 3 were launched"),
        (["--plan", "huge.json"], 2, "TiB of memory on a rank"),
        (["--plan", "cut.json"], 2, "cut.json"),
        (["--plan", "tiny.json"], None, "not a plan file"),
        (["--plan", "zero.json"], 2, "ZeRO-2 can be planned, but not yet run"),
        (["--plan", "types.json"], None, "several GPU types"),
        (["--plan", "plan.json", "--plan-number", 7], 2, "no plan 7"),
        (["--plan", "plan.json", "--tp", 2], None, "--plan already settles --tp"),
        ([*JOB, "--cp", 2, "--set", "n_head=1"], 2, "with a TP x CP that divides them"),
        ([*JOB, "--train", "--dtype", "bf16"], None, "fp32 only"),
        ([*JOB, "--pp", 2], None, "does not divide the 1 device"),
        ([*JOB, "--layers", 9], None, "--layers"),
    ]:
        assert reason in planned.refusal("transformerbench", *words, ranks=ranks)
    assert (planned.folder / "run.h5").read_bytes() == before


def test_a_plan_with_a_ring_is_run_by_all_to_all_to_the_single_rank_loss(programs):
    programs.write_config()
    words = ("predict", *JOB, "--gpu", "H100", "--gpus", 2, "--cp", 2, "--dtype", "fp32")
    programs.run("planner", *words, "--attention-backend", "flash", "--save-plan", "ring.json")
    done = programs.run("transformerbench", "--plan", "ring.json", "--steps", 2, "--json", ranks=2)
    assert "with --cp-comm-type a2a, since this program lacks p2p" in done.stderr
    alone = programs.json("transformerbench", *JOB, "--train", "--steps", 2)
    assert json.loads(done.stdout)["losses"] == pytest.approx(alone["losses"], rel=1e-5)


def test_ranks_that_read_different_plans_do_not_hang(planned):
    first, second = (["--plan", "plan.json", "--plan-number", number] for number in (1, 2))
    assert "different work" in planned.refusal("transformerbench", *first, second_rank=second)


def test_the_layer_benchmark_keeps_its_own_options(programs):
    programs.write_config()
    rows = programs.json("transformerbench", *JOB, "--tp", 2, "--num_iterations", 1)["results"]
    assert rows and all(row["operation"] != "training_step" for row in rows)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("--train --use_flash", "--use_flash is for timing blocks, and --train for training"),
        ("--hidden_size 64 128 --steps=3", "--hidden_size is for timing blocks, and --steps for training"),
    ],
)
def test_options_for_blocks_and_for_training_together_are_both_named(programs, words, named):
    assert named in programs.refusal("transformerbench", *words.split(), ranks=2)


@pytest.mark.skipif(not SIMULATED_GPU.exists(), reason="the GPU back end is not built")
@pytest.mark.parametrize(
    ("ranks", "layout", "tolerance"),
    [
        (4, "--tp 2 --pp 2 --vpp 2 --dtype fp32", 1e-5),
        (
            4,
            "--tp 2 --ep 2 --overlap-grad-reduce --overlap-param-gather --ddp-bucket-size 4096 --dtype fp32",
            1e-5,
        ),
        (4, "--pp 2 --overlap-grad-reduce --ddp-bucket-size 4096 --dtype bf16", 3e-3),
        (4, "--cp 2 --cp-comm-type a2a --pp 2 --schedule zbv --dtype bf16", 3e-3),
        (None, "--dtype fp16", 1e-3),
    ],
)
def test_simulated_gpus_give_the_cpus_losses(programs, ranks, layout, tolerance):
    programs.write_config(**MIXTRAL)
    words = [*JOB, "--steps", 3, "--learning-rate", 1e-3]
    expected = programs.json("transformerbench", *words, "--device", "cpu")
    environment = os.environ | {"PLUMBLINE_CUDA_MODULE": str(SIMULATED_GPU)}
    answer = programs.json(
        "transformerbench", *words, *layout.split(), "--device", "cuda", ranks=ranks, env=environment
    )
    assert expected["losses"][-1] < 0.97 * expected["losses"][0]
    assert answer["losses"] == pytest.approx(expected["losses"], rel=tolerance)
    assert answer["gradient_norms"] == pytest.approx(expected["gradient_norms"], rel=10 * tolerance)
    assert sum(answer["breakdown"].values()) == pytest.approx(answer["step_seconds"])
