"""`planner memory` as a user runs it, and against Megatron-LM's own counts and measured runs."""

import json
import random
import re
import subprocess
import sys
from statistics import median

import pytest
from conftest import BIN, PROJECT

GIB = 1 << 30
SMALL_LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 4096,
    "intermediate_size": 1024,
    "num_attention_heads": 32,
    "vocab_size": 1000,
}
DEEPSEEK = ["--model", "deepseek-v3", "--gpus", 2048, "--pp", 16, "--ep", 64, "--layout", "Et|(tt|)*30L"]


def memory(programs, *words, **options):
    return programs.json("planner", "memory", *words, **options)


def refusal(programs, *words):
    return programs.refusal("planner", "memory", *words)


def words_of(case, folder):
    """The command line of one of the reference's plans."""
    plan = case["plan"]
    options = {
        "gpus": "gpus",
        "micro-batch-size": "micro_batch",
        "seq-length": "seq_len",
        **{degree: degree for degree in ("tp", "pp", "cp", "ep", "etp", "vpp")},
        "recompute-granularity": "recompute",
        "recompute-method": "recompute_method",
        "recompute-num-layers": "recompute_num_layers",
        "decoder-first-pipeline-num-layers": "first_stage_layers",
        "decoder-last-pipeline-num-layers": "last_stage_layers",
        "pipeline-model-parallel-layout": "layout",
    }
    dp = max(plan["gpus"] // (plan["tp"] * plan["pp"] * plan["cp"]), 1)
    words = ["--model", folder / "models" / f"{case['model']}.json"]
    words += ["--global-batch-size", plan["microbatches"] * plan["micro_batch"] * dp]
    words += [f"--{option}={plan[key]}" for option, key in options.items() if plan[key] is not None]
    words += [f"--set={key}={json.dumps(value)}" for key, value in case.get("config_overrides", {}).items()]
    words += [
        f"--account-for-{end}-in-pipeline-split" for end in ("embedding", "loss") if plan[f"account_{end}"]
    ]
    words += [] if plan["distributed_optimizer"] else ["--no-distributed-optimizer"]
    return words + (["--recompute-modules", *plan["recompute_modules"]] if plan["recompute_modules"] else [])


@pytest.fixture
def expected(reference_data):
    return json.loads((reference_data / "megatron-memory" / "expected.json").read_text())


def test_every_published_config_has_the_parameters_that_transformers_counts(programs, reference_data):
    table = (reference_data / "models" / "SOURCES.md").read_text()
    counts = re.findall(r"^\| (\S+\.json) \|[^|]*\|[^|]*\| (\d+) \| (\d+) \|", table, re.MULTILINE)
    assert len(counts) == 14
    for file, parameters, routed in counts:
        answer = memory(programs, "--model", reference_data / "models" / file)
        assert answer["parameters"] == int(parameters), file
        assert answer["ranks"][0]["expert_parameters"] == int(routed), file


def test_every_rank_holds_what_megatron_builds(programs, reference_data, expected):
    assert len(expected["cases"]) == 33
    for case in expected["cases"]:
        ranks = memory(programs, *words_of(case, reference_data))["ranks"]
        for rank, wanted in zip(ranks, case["megatron"], strict=True):
            where = f"{case['id']}, rank {rank['pp_rank']}"
            assert rank["layers_per_chunk"] == wanted["layers_per_chunk"], where
            assert rank["dense_parameters"] == wanted["dense_params"], where
            assert rank["expert_parameters"] == wanted["expert_params"], where
            assert rank["state_bytes"] / GIB == pytest.approx(wanted["weight_grad_optim_gib"], abs=1e-4), (
                where
            )
            # The formula has what is kept and rebuilt, but no gradients of activations, nor other workspace.
            formula = wanted["formula_activation_gib"] * GIB
            assert rank["activation_bytes"] >= formula * 0.999, where
            assert rank["activation_bytes"] - rank["workspace_bytes"] <= formula * 1.05, where


def test_every_plan_that_megatron_refuses_is_refused_for_its_reason(programs, reference_data, expected):
    reasons = {
        "V1": r"does not divide the \d+ devices",
        "V2": "attention heads",
        "V3": "divide the sequence",
        "V4": "experts",
        "V5": r"does not divide the \d+ layers",
        "V6": "last.stage",
        "V7": "needs PP above 1",
        "V8": "pipeline layout",
        "V10": "needs latent attention",
    }
    assert len(expected["refusals"]) == 17
    for case in expected["refusals"]:
        message = refusal(programs, *words_of(case, reference_data))
        assert re.search(reasons[case["rule"]], message), case["id"]


def test_measured_runs_are_predicted(reference_data):
    script = PROJECT / "benchmarks" / "memory_accuracy.py"
    command = [sys.executable, script, reference_data, "--planner", BIN / "planner", "--json"]
    tables = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    activations, allocated = (
        [abs(run["error"]) for run in tables[key]] for key in ("activations", "allocated")
    )
    assert (len(activations), len(allocated)) == (18, 12)
    assert median(activations) < 0.03
    assert max(activations) < 0.10
    assert max(allocated) < 0.02


def test_expert_parallelism_divides_the_state_and_not_the_activations(programs):
    whole, shared = (memory(programs, "--model", "mixtral-8x7b", "--gpus", 8, "--ep", ep) for ep in (1, 8))
    assert shared["ranks"][0]["state_bytes"] == 113_510_873_088
    assert shared["ranks"][0]["activation_bytes"] == whole["ranks"][0]["activation_bytes"]


def test_a_last_stage_count_is_split_over_its_chunks(programs):
    words = ["--model", "llama-3.1-8b", "--decoder-last-pipeline-num-layers", 2]
    ranks = memory(programs, *words, "--pp", 4, "--vpp", 2)["ranks"]
    assert [rank["layers_per_chunk"][chunk] for chunk in (0, 1) for rank in ranks] == [5, 5, 5, 1, 5, 5, 5, 1]
    assert "needs PP above 1" in refusal(programs, *words, "--pp", 1)


def test_uniform_recompute_shortens_its_last_group(programs):
    recompute = ["--recompute-granularity=full", "--recompute-method=uniform", "--recompute-num-layers=7"]
    rank = memory(programs, "--model", "llama-3.1-8b", *recompute, "--detail")["ranks"][0]
    assert rank["checkpoints"] == 5
    kept = {row["module"]: row["activation_bytes"] for row in rank["modules"]}
    assert kept["checkpoints"] == 5 * 4096 * 4096 * 2


def test_gpt_oss_has_heads_of_64(programs):
    rows = memory(programs, "--model", "gpt-oss-20b", "--detail")["ranks"][0]["modules"]
    attention = next(row for row in rows if row["module"] == "attention")
    assert attention["parameters"] == 24 * (2881 * (64 + 2 * 8) * 64 + 64 * 64 * 2880 + 2880 + 64)


def test_mtp_adds_a_layer_that_shares_the_embedding_and_the_head(programs):
    assert memory(programs, "--model", "deepseek-v3", "--mtp-num-layers", 1)["parameters"] == 682_636_472_320


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("4096", "4096.0"),
        lambda text: text.replace(
            "{", '{"head_dim": null, "num_key_value_heads": null, "rope_scaling": null,'
        ),
        lambda text: text.replace("{", '{"limit": [0.0, Infinity], "new_in_version_9": {"a": NaN},'),
    ],
    ids=["byte-order mark", "CRLF", "float", "nulls", "Infinity and unknown keys"],
)
def test_a_config_as_people_save_it_reads_like_a_clean_one(programs, change):
    file = programs.folder / "config.json"
    text = json.dumps(SMALL_LLAMA, indent=1)
    file.write_text(text)
    clean = memory(programs, "--model", file)
    file.write_bytes(change(text).encode())
    assert memory(programs, "--model", programs.folder) == clean


def test_a_config_that_is_none_is_named(programs):
    (programs.folder / "config.json").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:4d\n"
    )
    assert "Git LFS pointer" in refusal(programs, "--model", "config.json")
    narrow = {key: value for key, value in SMALL_LLAMA.items() if key != "hidden_size"}
    assert "hidden_size" in refusal(programs, "--model", programs.write_config(**narrow))


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--layout", "t*999999999999"], "repeats too much"),
        (["--run", "first"], "add --profiles"),
        (["--gpu-memory", 80], "with its unit"),
        (["--gpu", "A100-80GB", "--dtype", "fp8"], "no fp8"),
        (["--gpu", "V100-32GB", "--bf16"], "no bf16"),
        (["--seq-length", 200_000], "--set max_position_embeddings=200000"),
        (["--recompute-modules", "mlp"], "without --recompute-granularity selective"),
        (["--set", "hidden_size=268435456", "--micro-batch-size", 1 << 20], "use smaller ones"),
    ],
)
def test_a_bad_request_gets_one_message(programs, words, reason):
    assert reason in refusal(programs, "--model", "llama-3.1-8b", *words)


def test_the_verdict_turns_at_the_total_with_its_margin(programs):
    words = ["--model", "llama-3.1-8b", "--pp", 2, "--overhead", "3G"]
    answer = memory(programs, *words)
    assert answer["fits"] is None
    for rank in answer["ranks"]:
        assert rank["total_bytes"] == rank["state_bytes"] + rank["activation_bytes"] + 3 * GIB
    needed = max(rank["total_bytes"] + rank["peak_bytes"] // 20 for rank in answer["ranks"])
    assert memory(programs, *words, "--gpu-memory", needed)["fits"] is True
    assert memory(programs, *words, "--gpu-memory", needed - 1, status=1)["fits"] is False


def test_the_options_of_a_search_that_change_only_times_are_taken_with_a_warning(programs):
    words = ["memory", "--model", "gpt2", "--gpu", "H100-80GB"]
    result = programs.run("planner", *words, "--framework", "megatron", "--node-gbps", 400)
    assert result.stdout == programs.run("planner", *words).stdout
    assert re.findall(r"warning: .*?(--[a-z-]+)", result.stderr) == ["--node-gbps", "--framework"]


def test_a_gpu_may_come_from_the_users_catalogue(programs):
    ours = {"devices": [{"name": "Ours", "like": "H100", "memory_gib": 200}]}
    (programs.folder / "site.json").write_text(json.dumps(ours))
    answer = memory(programs, "--model", "gpt2", "--catalogue", "site.json", "--gpu", "ours")
    assert answer["device_memory_bytes"] == 200 * GIB


def test_a_run_survives_the_stated_imbalance_and_no_more(programs):
    words = ["--model", "mixtral-8x7b", "--gpus", 32, "--pp", 4, "--ep", 8, "--gpu", "H100-80GB"]
    limit = memory(programs, *words)["survived_routing_imbalance"]
    assert 1 < limit < 4
    memory(programs, *words, "--routing-imbalance", limit)
    memory(programs, *words, "--routing-imbalance", limit + 0.01, status=1)


def test_the_text_gives_each_rank_the_verdict_and_what_to_change(programs):
    text = programs.run("planner", "memory", *DEEPSEEK, "--gpu", "H100-80GB", "--detail", status=1).stdout
    assert re.search(
        r"rank +layers +parameters +weights +gradients +optimizer +activations +overhead +total", text
    )
    assert re.search(r"^ +0 +E 1\+2 .*^ +15 +2\+0 L ", text, re.MULTILINE | re.DOTALL)
    for part in ("shared_expert", "Fits      no: rank 2", "slack", "--recompute-granularity selective"):
        assert part in text


def random_run(rng):
    """Options, each with its values, that Megatron-LM accepts."""
    pp = rng.choice([1, 2, 4])
    model = rng.choice(["llama-3.1-8b", "mixtral-8x7b", "qwen3-30b-a3b", "pythia-6.9b"])
    run = {"--model": [model], "--gpus": [32], "--pp": [pp], "--tp": [rng.choice([1, 2])]}
    extras = {
        "--micro-batch-size": [2],
        "--global-batch-size": [512],
        "--no-distributed-optimizer": [],
        "--cross-entropy-loss-fusion": [],
        "--attention-backend": ["unfused"],
        "--dtype": ["fp8"],
    }
    if pp > 1:
        extras |= rng.choice([{"--vpp": [2]}, {"--num-layers-per-virtual-pipeline-stage": [2]}])
    return run | {option: values for option, values in extras.items() if rng.random() < 0.4}


@pytest.mark.parametrize("seed", range(4))
def test_each_listed_change_does_what_it_says(programs, seed):
    def flat(run):
        return [word for option, values in run.items() for word in (option, *values)]

    rng = random.Random(seed)
    tried = 0
    for _ in range(8):
        run = random_run(rng)
        run["--gpu-memory"] = [int(memory(programs, *flat(run))["needed_bytes"] * rng.uniform(0.7, 0.99))]
        for remedy in memory(programs, *flat(run), status=1)["remedies"]:
            replaced = remedy["without"] + remedy["options"]
            rest = {option: values for option, values in run.items() if option not in replaced}
            changed = memory(programs, *flat(rest), *remedy["options"], status=0 if remedy["fits"] else 1)
            assert changed["needed_bytes"] == remedy["needed_bytes"], (run, remedy)
            tried += 1
    assert tried >= 16
