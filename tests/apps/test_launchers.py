"""Scripts of the programs that take flags like Megatron-LM's, and have other defaults."""

import pytest

SIZES = "--num-layers 5 --hidden-size 256 --num-attention-heads 4 --vocab-size 1024"
GPT = f"{SIZES} --seq-length 128 --max-position-embeddings 128 --micro-batch-size 2 --bf16"


def read(programs, script, *words):
    (programs.folder / "run.sh").write_text(script + "\n")
    return programs.json("planner", "predict", "--config", "run.sh", "--gpu", "H100-80GB", *words)


def test_megatron_deepspeed_has_its_zero_stage_and_experts_in_every_second_layer(programs):
    launch = f"deepspeed --num_gpus 4 pretrain_gpt.py {GPT} --deepspeed --zero-stage 1"
    dense, sparse = (read(programs, f"{launch} --num-experts {count}") for count in (1, 4))
    assert (dense["framework"], dense["zero_stage"]) == ("megatron-deepspeed", 1)
    assert dense["parameters"] == 5 * (12 * 256**2 + 13 * 256) + (1024 + 128 + 2) * 256
    mlp, router = 8 * 256**2 + 5 * 256, 4 * 256
    assert sparse["parameters"] - dense["parameters"] == pytest.approx(2 * (3 * mlp + router), rel=1e-5)
    assert sparse["expert_capacity_factor"] == 1


def test_ms_swifts_megatron_has_its_own_defaults_and_switches(programs):
    launch = "NNODES=2 NPROC_PER_NODE=4 megatron sft --model Qwen/Qwen2.5-7B --max_length 2048"
    usual = read(programs, f"{launch} --tensor_model_parallel_size 2 --sequence_parallel false")
    expected = {"gpus": 8, "gpus_per_node": 4, "data_type": "bf16", "global_batch_size": 16, "zero_stage": 1}
    expected |= {"seq_length": 2048, "sequence_parallel": False, "loss_fusion": True, "lora_rank": None}
    assert {key: usual[key] for key in expected} == expected
    assert usual["recompute"].startswith("selective")
    tuned = read(programs, f"{launch} --tuner_type lora --use_distributed_optimizer false")
    assert (tuned["lora_rank"], tuned["zero_stage"]) == (8, 0)


def test_ms_swifts_trainer_adapts_all_linear_layers_by_default(programs):
    answer = read(
        programs, "NPROC_PER_NODE=2 swift sft --model llama-3.1-8b --max_length 1024 --deepspeed zero2"
    )
    expected = {"framework": "deepspeed", "zero_stage": 2, "global_batch_size": 16, "recompute": "full"}
    expected["trainable_parameters"] = 41_943_040 // 2
    assert {key: answer[key] for key in expected} == expected


def test_slime_packs_a_micro_batch_for_all_context_parallel_ranks(programs):
    answer = read(
        programs,
        f"ray job submit -- python3 train.py {SIZES} --use-rotary-position-embeddings --actor-num-nodes 2 "
        "--actor-num-gpus-per-node 4 --context-parallel-size 2 --use-dynamic-batch-size "
        "--max-tokens-per-gpu 1024 --rollout-batch-size 8 --n-samples-per-prompt 4",
    )
    expected = {"gpus": 8, "seq_length": 2048, "global_batch_size": 32, "data_type": "bf16", "zero_stage": 1}
    assert {key: answer[key] for key in expected} == expected
    script = (programs.folder / "run.sh").read_text().strip()
    assert read(programs, f"{script} --rollout-max-response-len 8192")["seq_length"] == 8192


@pytest.mark.parametrize(
    ("script", "name"),
    [
        (f"torchrun --nproc_per_node 2 run_rl.py {GPT}", "run_rl.py"),
        (f"python -m other.main {GPT}", "other.main"),
        ("megatron rlhf --model gpt2 --max_length 128", "megatron rlhf"),
        ("python3 -m verl.trainer.main_ppo data.train_batch_size=1024", "verl.trainer.main_ppo"),
        ("llamafactory-cli train lora.yaml", "llamafactory-cli"),
    ],
)
def test_an_unknown_launcher_is_refused_by_name(programs, script, name):
    (programs.folder / "run.sh").write_text(script + "\n")
    assert f"launches {name}," in programs.refusal("planner", "memory", "--megatron-args", "run.sh")


def test_a_fork_is_read_once_it_is_said_to_be_megatron(programs):
    assert (
        read(programs, f"torchrun --nproc_per_node 2 main.py {GPT}", "--framework", "megatron")["gpus"] == 2
    )


def test_the_published_scripts_give_their_own_runs(programs, reference_data):
    def size(name, *words):
        return programs.json(
            "planner", "memory", "--megatron-args", reference_data / "cases/scripts" / name, *words
        )

    assert size("deepspeed-zero1.sh", "--gpu", "V100-32GB")["fits"]
    assert size("deepspeed-dense.sh")["parameters"] == 1_315_723_264
    for answer, tokens, gpus in [
        (size("ms-swift.sh", "--model", "qwen2.5-7b"), 32768, 4),
        (size("slime.sh"), 9216, 8),
    ]:
        assert (answer["seq_length"], answer["gpus"], answer["data_type"]) == (tokens, gpus, "bf16")
