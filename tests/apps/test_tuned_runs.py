"""The settings of tuned runs, as options and as columns of a table of runs."""

import csv
import shlex

import pytest

ROW = {"model": "qwen3-30b-a3b", "gpu": "GB200", "gpus": 16, "seq": 4096, "global_batch": 64}
ROW |= {"micro_batch": 1, "ep": 16, "vpp": 1, "recompute": "none", "framework": "megatron"}
JOB = shlex.split(
    "--model qwen3-30b-a3b --gpu GB200 --gpus 16 --seq-length 4096 --global-batch-size 64 --ep 16 --etp 1 "
    "--switches default"
)
SIZES = {"layers": 48, "hidden": 2048, "heads": 32, "kv_heads": 4, "head_dim": 128, "ffn": 6144, "gated": 1}
SIZES |= {"vocab": 151936, "experts": 128, "top_k": 8, "expert_ffn": 768}


def predict_rows(programs, *changes):
    rows = [ROW | change for change in changes]
    with (programs.folder / "runs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, sorted({column for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)
    return programs.json("planner", "predict", "--runs", "runs.csv")["runs"]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (
            {"dispatcher": "hybridep", "ep_overlap": 1, "cuda_graphs": "attn moe_router moe_preprocess"},
            "--dispatcher hybridep --overlap-moe-expert-parallel-comm --delay-wgrad-compute "
            "--cuda-graph-scope attn,moe_router,moe_preprocess",
        ),
        (
            {"routing": "drop and pad at capacity 1.5", "dtype": "nvfp4", "grad_dtype": "bf16"},
            "--moe-expert-capacity-factor 1.5 --moe-pad-expert-input-to-capacity --dtype nvfp4 "
            "--grad-reduce-in-bf16",
        ),
        (
            {"precision_recipe": "fp8-current", "routing": "natural", "offload": "activations: moe_act"},
            "--dtype fp8 --fp8-recipe tensorwise --fp8-param-gather --routing-imbalance 1.45 "
            "--offload-modules moe_act",
        ),
        (
            {"recompute": "selective", "recompute_modules": "layernorm moe_act", "mtp_layers": 1},
            "--recompute-granularity selective --recompute-modules layernorm moe_act --mtp-num-layers 1",
        ),
    ],
)
def test_a_tuned_row_is_estimated_as_its_options_are(programs, columns, options):
    plain, tuned = predict_rows(programs, {}, columns)
    plan = programs.json("planner", "predict", *JOB, *shlex.split(options))
    assert (tuned["step_seconds"], tuned["peak_bytes"]) == (plan["step_seconds"], plan["peak_bytes"])
    assert tuned["step_seconds"] != plain["step_seconds"]


def test_sizes_under_a_built_in_name_are_that_model(programs):
    named, sized, other = predict_rows(programs, {}, SIZES, SIZES | {"model": "without-qk-norm"})
    assert sized["peak_bytes"] == named["peak_bytes"] > other["peak_bytes"]


def test_rows_that_are_not_modelled_are_refused_alone(programs):
    faults = {
        "no layers": {"model": "unheard-of"},
        "per_op": {"recompute": "selective", "recompute_modules": "per-op"},
        "cuda_graphs": {"cuda_graphs": "attn convolution"},
        "ncclep": {"dispatcher": "ncclep"},
        "at capacity": {"routing": "drop and pad"},
    }
    *refused, sound = predict_rows(programs, *faults.values(), {})
    for words, run in zip(faults, refused, strict=True):
        assert words in run["refusal"]
        assert run["step_seconds"] is None
    assert sound["step_seconds"] > 0


def test_nvfp4_is_named_and_needs_its_gpu(programs):
    words = ("memory", "--model", "llama-3.2-1b", "--dtype", "nvfp4", "--gpu")
    assert programs.json("planner", *words, "B200")["data_type"] == "nvfp4"
    assert "no nvfp4" in programs.refusal("planner", *words, "H100")


def test_routing_groups_reach_the_arguments(programs):
    groups = ("--moe-router-num-groups", 8, "--moe-router-group-topk", 2)
    line = shlex.join(programs.json("planner", "predict", *JOB, *groups)["megatron_args"])
    assert "--moe-router-num-groups 8 --moe-router-group-topk 2" in line
    assert "give both" in programs.refusal("planner", "predict", *JOB, *groups[:2])


def test_every_published_megatron_run_is_estimated(programs, reference_data):
    table = reference_data / "measured-runs" / "runs-2026.csv"
    runs = programs.json("planner", "predict", "--runs", table)["runs"]
    refusals = {run["id"]: run["refusal"] for run in runs}
    with table.open() as file:
        for row in csv.DictReader(file):
            if "FSDP2" not in row["framework"]:
                assert refusals[row["id"]] is None, row["id"]
