"""Trains two steps of a tiny model on CPU ranks with the files that the planner writes, and reads them back.

It covers TRL with Accelerate, PEFT and DeepSpeed, and torchtitan. Exits 1 if a framework refuses a file, a
run's losses are not finite, or the files do not read back as the plan that they were written from.
"""

import argparse
import json
import math
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tokenizers  # type: ignore[import-not-found, import-untyped, unused-ignore]
import transformers  # type: ignore[import-not-found, unused-ignore]

TRAINER = "--gpus 2 --seq-length 64 --micro-batch-size 2 --global-batch-size 8"
TITAN = "--gpus 2 --seq-length 128 --micro-batch-size 1 --global-batch-size 4 --no-compile"
FULL = "--recompute-granularity full"
CASES = {
    "transformers": [
        "--gpus 1 --lora-rank 8",
        f"--zero 0 {FULL}",
        "--zero 0 --weights-dtype bf16 --loss plain --freeze embedding,mlp",
        f"--zero 0 --freeze-layers 2 {FULL} --recompute-method every --recompute-num-layers 2",
        "--zero 0 --lora-rank 4 --lora-targets q_proj,v_proj --lora-dropout 0.1 --lora-modules-to-save head",
        f"--zero 3 {FULL}",
        "--zero 2 --lora-rank 8 --defer-grad-reduce",
        "--gpus 4 --zero 3 --dp-replicate 2",
    ],
    "deepspeed": [
        "--zero 1",
        "--zero 2 --lora-rank 8",
        f"--zero 3 {FULL} --loss plain",
        "--zero 3 --offload-weights",
    ],
    "torchtitan": [
        "--zero 3",
        f"--zero 2 {FULL} --loss plain",
        "--lora-rank 8 --recompute-granularity selective --recompute-modules mlp,moe",
        "--tp 2",
        "--cp 2 --cp-comm-type a2a",
        "--pp 2",
        "--pp 2 --vpp 3",
        "--pp 2 --schedule zbv --pipeline-model-parallel-layout Et|tt|tt|tL",
        "--gpus 4 --dp-replicate 2",
    ],
    "torchtitan-legacy": [
        "--recompute-granularity selective --recompute-modules per_op",
        f"--tp 2 {FULL} --recompute-method every --recompute-num-layers 2",
        "--pp 2",
    ],
}
# These are the sizes of torchtitan's `debugmodel`.
SIZES = {"num_hidden_layers": 6, "hidden_size": 256, "num_attention_heads": 16, "intermediate_size": 768}
VOCABULARY = 2048
ENDING = "    return config\n"
LOGGING = "    config.metrics.log_freq = 1\n"


def save_model(folder: Path) -> None:
    words = ["<s>", "</s>", "<unk>", *(f"w{number}" for number in range(VOCABULARY - 3))]
    splitter = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: place for place, word in enumerate(words)}, "<unk>")
    )
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    specials = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **specials).save_pretrained(folder)
    config = transformers.AutoConfig.for_model("llama", vocab_size=VOCABULARY, **SIZES)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def save_texts(folder: Path) -> None:
    rng = random.Random(1)
    texts = [" ".join(f"w{rng.randrange(100)}" for _ in range(200)) for _ in range(128)]
    folder.mkdir()
    (folder / "train.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def predict(planner: Path, words: list[str]) -> Any:
    command = [str(planner), "predict", "--gpu", "H100-80GB", "--json", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if not result.stdout:
        raise RuntimeError(f"{shlex.join(command)}\n{result.stderr}")
    return json.loads(result.stdout)


def read_back(planner: Path, folder: Path, written: Any) -> None:
    files = [path for path in sorted(folder.iterdir()) if path.name != "train.py"]
    again = predict(planner, [word for path in files for word in ("--config", str(path))])
    # torchtitan's files name the model by its flavor, and write out all-linear.
    for key in written.keys() - {"model", "lora_targets", "notes", "numerics_offers"}:
        if again[key] != written[key]:
            raise RuntimeError(f"{key} was {written[key]}, and reads back as {again[key]}")


def train(framework: str, command: str, folder: Path, root: Path, legacy: Path | None) -> str:
    paths = [Path(__file__).parent / "on_cpus", folder]
    if framework.startswith("torchtitan"):
        command = command.replace("torchrun", "torchrun --standalone")
    if framework == "torchtitan-legacy":
        paths += [legacy] if legacy else []
        command += f" --training.steps 2 --metrics.log_freq 1 --model.hf_assets_path {root}/model"
        command += f" --training.dataset c4_test --training.dataset_path {root}/texts"
    elif framework == "torchtitan":
        recipe = folder / "plan_recipe.py"
        recipe.write_text(
            re.sub(r"steps=\d+", "steps=2", recipe.read_text()).replace(ENDING, LOGGING + ENDING)
        )
    else:
        command += " --use_cpu true --max_steps 2 --logging_steps 1 --save_strategy no --report_to none"
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(map(str, paths)),
        "DATASET": f"{root}/texts",
        "TOKENIZER": f"{root}/model",
        "FRAMEWORK": framework,
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    result = subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    output = re.sub(r"\x1b\[[0-9;]*m", "", result.stdout + result.stderr)
    losses = [float(loss) for loss in re.findall(r"\bloss'?: +'?([-0-9.]+|nan|inf)", output)]
    if result.returncode != 0 or len(losses) < 2 or not all(map(math.isfinite, losses)):
        raise RuntimeError(f"{command}\n{output[-20000:]}")
    wrapping = re.search("wrapped in: ([A-Za-z, ]+)", output)
    return wrapping[1] if wrapping else "no wrapper"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planner", type=Path, default=Path("build/bin/planner"))
    parser.add_argument("--cases", default="", help="a regular expression that selects cases")
    parser.add_argument("--legacy", type=Path, help="a folder that holds torchtitan 0.2, from pip's --target")
    options = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        save_model(root / "model")
        save_texts(root / "texts")
        cases = [(framework, case) for framework, own in CASES.items() for case in own]
        for number, (framework, case) in enumerate(cases):
            if not re.search(options.cases, f"{framework} {case}"):
                continue
            folder = root / f"case{number}"
            usual = TITAN if framework.startswith("torchtitan") else TRAINER
            words = f"{usual.removeprefix('--gpus 2 ') if '--gpus' in case else usual} {case}".split()
            words += ["--framework", framework, "--model", f"{root}/model", "--write-config", str(folder)]
            try:
                written = predict(options.planner, words)
                read_back(options.planner, folder, written)
                wrapping = train(framework, written["launch_command"], folder, root, options.legacy)
                print(f"trained  {framework} {case} ({wrapping})", flush=True)
            except RuntimeError as error:
                failures += 1
                print(f"FAILED   {framework} {case}\n{error}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
