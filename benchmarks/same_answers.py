#!/usr/bin/env python3
"""Checks that a change of the planner's design leaves its answers as they were.

Record the JSON answers to seeded questions with one build, and compare them with another build's:

    same_answers.py record OLD/bin/planner before.json
    same_answers.py record build/bin/planner after.json
    same_answers.py compare before.json after.json

Numbers must agree to 1e-9. Sentences may be reworded and keys may be added; --text shows the reworded ones.
"""

import argparse
import json
import math
import random
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RUNS = Path(__file__).resolve().parents[2] / "shared" / "data" / "measured-runs"
DENSE = ["llama-3.1-8b", "llama-3.2-1b", "qwen3-32b", "gemma-2-9b", "gpt3-13b", "pythia-6.9b", "mistral-7b"]
EXPERTS = ["qwen3-30b-a3b", "mixtral-8x7b", "gpt-oss-20b", "deepseek-v3"]
GPUS = ["H100-80GB", "A100-80GB", "A100-40GB", "B200", "GB200", "MI300X", "L40S", "H200", "V100-32GB"]
FRAMEWORKS = ["megatron-bridge", "megatron-legacy", "megatron-deepspeed", "nanotron", "composer", "general"]
LARGE_SEARCHES = [
    "--model llama-3.1-405b --gpu H100 --gpus 16384 --seq-length 8192 --global-batch-size 2048",
    "--model deepseek-v3 --gpu H100 --gpus 2048 --seq-length 4096 --global-batch-size 15360",
]
# These count the search's work, and are no part of its answer.
EFFORT = {"replayed_layouts"}


def job(rng: random.Random, gpus: int) -> tuple[list[str], bool]:
    """The options of a job, and whether its model has experts."""
    model = rng.choice(DENSE + EXPERTS)
    words = f"--model {model} --gpu {rng.choice(GPUS)} --gpus {gpus} --seq-length {rng.choice([512, 2048])}"
    words += f" --global-batch-size {gpus * rng.choice([2, 4, 8])}"
    if model == "deepseek-v3":
        words += " --set num_hidden_layers=8" + rng.choice(["", " --mtp-num-layers 1"])
    for chance, option in [
        (0.25, f"--framework {rng.choice(FRAMEWORKS)}"),
        (0.15, f"--gpus-per-node {rng.choice([2, 4])}"),
        (0.15, f"--node-gbps {rng.choice([25, 400])}"),
        (0.1, "--dtype fp8"),
        (0.1, "--attention-backend unfused"),
    ]:
        words += f" {option}" if rng.random() < chance else ""
    return words.split(), model in EXPERTS


def layout(rng: random.Random, has_experts: bool) -> list[str]:
    pp = rng.choice([1, 2, 4])
    words = f"--tp {rng.choice([1, 2, 4])} --pp {pp} --cp {rng.choice([1, 1, 2])} --zero {rng.randrange(4)}"
    words += f" --micro-batch-size {rng.choice([1, 2])}" + (f" --vpp {rng.choice([1, 2])}" if pp > 1 else "")
    words += f" --ep {rng.choice([1, 2, 4])} --etp 1" if has_experts else ""
    block = "full --recompute-method block --recompute-num-layers 2"
    uniform = "full --recompute-method uniform --recompute-num-layers 1"
    return f"{words} --recompute-granularity {rng.choice(['none', 'selective', block, uniform])}".split()


def questions(folder: Path) -> Iterator[list[str]]:
    """Writes the cluster files that the questions name into `folder`."""
    rng = random.Random(20)
    for _ in range(100):
        yield [*job(rng, rng.choice([8, 16, 32, 64, 128]))[0], "--top", "3"]
    for command in ("predict", "memory"):
        for _ in range(150):
            words, has_experts = job(rng, rng.choice([32, 64, 288, 512]))
            yield [command, *words, *layout(rng, has_experts)]
    for index in range(30):
        groups = [{"gpu": gpu, "gpus": rng.choice([4, 8]), "gpus_per_node": 4} for gpu in rng.sample(GPUS, 2)]
        (folder / f"cluster{index}.json").write_text(json.dumps({"groups": groups}))
        model = rng.choice(["llama-3.2-1b", "gpt3-2.7b", "gemma-2-2b"])
        words = f"--model {model} --seq-length 1024 --global-batch-size 48".split()
        words += ["--cluster", f"cluster{index}.json"]
        yield words if index % 2 else ["predict", *words, "--tp", "2", "--pp", "2"]
    yield from map(str.split, LARGE_SEARCHES)
    for table in sorted(RUNS.glob("*.csv")):
        # One model that the planner lacks would have a whole table refused, so its rows are asked singly.
        head, *rows = table.read_text().splitlines()
        parts = [rows] if table.name == "runs.csv" else [[row] for row in rows]
        for index, part in enumerate(parts):
            (folder / f"{index}-{table.name}").write_text("\n".join([head, *part]) + "\n")
            yield ["predict", "--runs", f"{index}-{table.name}"]


def record(planner: Path, file: Path) -> None:
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        for words in questions(Path(folder)):
            limit = [] if words[0] in ("predict", "memory") else ["--time-limit", "3600"]
            command = [str(planner.resolve()), *words, *limit, "--json"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            answer = json.loads(done.stdout or "null")
            answers[shlex.join(words)] = {"status": done.returncode, "answer": answer}
    file.write_text(json.dumps(answers))
    print(f"{len(answers)} questions, by exit status: {Counter(each['status'] for each in answers.values())}")


def differences(old: Any, new: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() - EFFORT):
            yield from differences(old[key], new.get(key, "(absent)"), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            yield from differences(one, other, f"{path}[{index}]")
    elif isinstance(old, float) and isinstance(new, float):
        if not math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-12):
            yield path, old, new
    elif old != new:
        yield path, old, new


def is_prose(*values: Any) -> bool:
    return all(isinstance(value, str) and value.count(" ") > 2 for value in values)


def compare(before: Path, after: Path, shows_text: bool) -> int:
    old, new = json.loads(before.read_text()), json.loads(after.read_text())
    changed = 0
    for question, answer in old.items():
        found = list(differences(answer, new[question], ""))
        figures = [each for each in found if not is_prose(*each[1:])]
        changed += bool(figures)
        if shown := found if shows_text else figures:
            print(f"planner {question}: {len(shown)} differ")
            for path, one, other in shown[:4]:
                print(f"  {path}: {one!s:.150} -> {other!s:.150}")
    print(f"{changed} of {len(old)} answers changed")
    return 1 if changed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("files", type=Path, nargs=2)
    parser.add_argument("--text", action="store_true", help="also show the sentences that were reworded")
    arguments = parser.parse_args()
    first, second = arguments.files
    if arguments.action == "compare":
        return compare(first, second, arguments.text)
    record(first, second)
    return 0


if __name__ == "__main__":
    sys.exit(main())
