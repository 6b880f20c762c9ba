#pragma once

namespace plumbline::inline frameworks {

/// TRL's own script always chunks the loss, and freezes nothing. This one does as the `plan` of sft.yaml
/// says.
constexpr const char* train_script =
    R"python("""TRL's supervised fine-tuning, with the loss and the frozen weights of the plan in sft.yaml."""

import re
import sys

import transformers
import trl
import yaml
from trl import SFTTrainer
from trl.scripts import sft

with open(sys.argv[sys.argv.index("--config") + 1]) as file:
    PLAN = yaml.safe_load(file)["plan"]
# The first pattern that matches a weight's name gives its module.
MODULES = {
    "norms": r"\.\d+\.[a-z_]*(norm|ln_)[a-z_0-9]*\.",
    "router": r"\.(gate|router)\.",
    "experts": r"\.experts\.",
    "mlp": r"\.(mlp|feed_forward|shared_mlp)\.",
    "attention": r"\.\d+\.",
    "embedding": r"embed_(tokens|in)|embeddings|wte|wpe",
    "head": r"lm_head|embed_out",
}


def is_frozen(name: str) -> bool:
    layer = re.search(r"\.(\d+)\.", name)
    module = next((module for module, pattern in MODULES.items() if re.search(pattern, name)), None)
    return module in PLAN.get("freeze", []) or bool(layer and int(layer[1]) < PLAN.get("freeze_layers", 0))


class PlannedTrainer(SFTTrainer):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        for name, weight in self.model.named_parameters():
            weight.requires_grad_(weight.requires_grad and not is_frozen(name))
        trained = sum(getattr(w, "ds_numel", w.numel()) for w in self.model.parameters() if w.requires_grad)
        if trained != PLAN["trainable_parameters"]:
            sys.exit(f"{trained} parameters would be trained, and the plan has {PLAN['trainable_parameters']}")

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        trainer = SFTTrainer if PLAN["loss"] == "chunked" else transformers.Trainer
        return trainer.compute_loss(self, model, inputs, return_outputs, num_items_in_batch)


if __name__ == "__main__":
    if PLAN["loss"] == "liger":
        from liger_kernel.transformers.monkey_patch import _apply_liger_kernel

        off = dict.fromkeys(["rope", "rms_norm", "swiglu", "geglu"], False)
        _apply_liger_kernel(PLAN["model_type"], fused_linear_cross_entropy=True, **off)
    trl.SFTTrainer = PlannedTrainer
    sft.main(*sft.make_parser().parse_args_and_config(fail_with_unknown_args=False)[:4])
)python";

}  // namespace plumbline::inline frameworks
