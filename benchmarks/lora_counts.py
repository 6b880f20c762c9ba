"""Compares the planner's trainable parameters under LoRA with those of the adapters that PEFT builds.

Every family that the planner reads is drawn at random sizes, as in parameter_counts.py, and adapted on all of
its linear layers or on a random choice of them. Exits 1 if a count differs.
"""

import argparse
import copy
import json
import random
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import peft  # type: ignore[import-not-found, unused-ignore]
import torch
import transformers  # type: ignore[import-not-found, unused-ignore]
from parameter_counts import Config, config_class, draw, families_of, without


def ask_planner(
    planner: Path, drawn: Config, rank: int, targets: list[str]
) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(drawn, file)
        file.flush()
        options = f"--framework transformers --seq-length 256 --lora-rank {rank} --json".split()
        command = [
            str(planner),
            "memory",
            "--model",
            file.name,
            "--lora-targets",
            ",".join(targets),
            *options,
        ]
        return subprocess.run(command, capture_output=True, text=True, check=False)


def count_in_peft(drawn: Config, rank: int, targets: list[str]) -> int | str:
    """Returns the reason if PEFT refuses."""
    config = config_class(drawn["model_type"])(**copy.deepcopy(without(drawn, "model_type")))
    has_head = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    adapters = peft.LoraConfig(r=rank, target_modules=targets[0] if targets == ["all-linear"] else targets)
    with torch.device("meta"):
        model = (transformers.AutoModelForCausalLM if has_head else transformers.AutoModel).from_config(
            config
        )
        try:
            return int(peft.get_peft_model(model, adapters).get_nb_trainable_parameters()[0])
        except ValueError as error:
            return str(error)


def compare(planner: Path, family: str, rng: random.Random, takes_all: bool) -> tuple[str, str]:
    """Returns "equal", "different", "refused" by both or "unread" by the planner alone, and the details."""
    drawn, rank = draw(family, rng), rng.choice([4, 8, 16])
    targets = ["all-linear"]
    known = re.search("or some of (.*)", ask_planner(planner, drawn, rank, ["none"]).stderr)
    if known and not takes_all:
        names = known[1].split(", ")
        targets = rng.sample(names, rng.randint(1, len(names)))
    answer = ask_planner(planner, drawn, rank, targets)
    # The planner writes out the names where PEFT refuses all-linear.
    document = json.loads(answer.stdout) if answer.stdout else None
    expected = count_in_peft(drawn, rank, document["lora_targets"] if document else targets)
    found = document["trainable_parameters"] if document else answer.stderr.strip()
    details = f"{found}, and PEFT has {expected}, at rank {rank} on {targets} of {json.dumps(drawn)}"
    if isinstance(found, str):
        return "refused" if isinstance(expected, str) else "unread", details
    return "equal" if found == expected else "different", details


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planner", type=Path, default=Path("build/bin/planner"))
    parser.add_argument("--trials", type=int, default=8, help="configs of each family")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("families", nargs="*", help="by default, all that the planner reads")
    options = parser.parse_args()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    families = options.families or families_of(options.planner)
    verdicts = []
    for family in families:
        rng = random.Random(f"{options.seed} {family}")
        trials = [compare(options.planner, family, rng, trial % 2 == 0) for trial in range(options.trials)]
        verdicts += [verdict for verdict, _ in trials]
        for details in [details for verdict, details in trials if verdict in ("different", "unread")][:2]:
            print(f"{family}: {details}", flush=True)
    print(
        f"{len(verdicts)} configs in {len(families)} families: {verdicts.count('equal')} equal, "
        f"{verdicts.count('refused')} refused by both, {verdicts.count('unread')} by the planner alone, "
        f"{verdicts.count('different')} different"
    )
    return int("different" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
