#!/usr/bin/env python3
"""Times `planner fit` on a sparse 400 GB model with a tokenizer of real size, and takes its peak memory.

Needs GNU time.
"""

import argparse
import json
import math
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOKENS = 250_000
BLOCKS = 61
TARGET_SECONDS = 0.05
TARGET_BYTES = 30e6
Q4_K = 12
KEYS = {
    "block_count": BLOCKS,
    "embedding_length": 7168,
    "attention.head_count": 128,
    "attention.head_count_kv": 1,
    "attention.key_length": 576,
    "attention.value_length": 512,
    "attention.key_length_mla": 192,
    "expert_used_count": 8,
}


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value)) + value.encode()


def metadata() -> list[bytes]:
    def array(key: str, kind: int, items: list[bytes]) -> bytes:
        return text(f"tokenizer.ggml.{key}") + struct.pack("<IIQ", 9, kind, len(items)) + b"".join(items)

    return [
        text("general.architecture") + struct.pack("<I", 8) + text("deepseek2"),
        *(text(f"deepseek2.{key}") + struct.pack("<II", 4, value) for key, value in KEYS.items()),
        array("tokens", 8, [text(f"t{index * index:x}") for index in range(TOKENS)]),
        array("merges", 8, [text(f"t{index:x} {index}") for index in range(2 * TOKENS)]),
        array("token_type", 5, [struct.pack("<i", 1)] * TOKENS),
    ]


def write_model(path: Path) -> int:
    """Returns the header's size."""
    shapes = {"token_embd": (7168, TOKENS, 1), "output": (7168, TOKENS, 1)}
    for block in range(BLOCKS):
        shapes |= {f"blk.{block}.ffn_{part}_exps": (2048, 7168, 256) for part in ("up", "gate", "down")}
        shapes |= {f"blk.{block}.attn_{part}": (7168, 3328, 1) for part in range(15)}
    entries = metadata()
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(entries)) + b"".join(entries)
    table, offset = [], 0
    for name, shape in shapes.items():
        table.append(text(f"{name}.weight") + struct.pack("<I3QIQ", 3, *shape, Q4_K, offset))
        offset += math.prod(shape) // 256 * 144
    with path.open("wb") as file:
        size = file.write(header + b"".join(table))
        file.truncate(size + 32 + offset)
    return size


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planner", default=str(Path(__file__).resolve().parents[1] / "build/bin/planner"))
    planner = parser.parse_args().planner
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        header_bytes = write_model(model)
        command = [
            planner,
            "fit",
            str(model),
            "--gpu-memory",
            "80G,80G,80G,80G",
            "--context",
            "32K",
            "--json",
        ]
        # A child of Python would inherit its peak.
        run = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *command], check=True, capture_output=True, text=True
        )
        peak_bytes = 1024 * int(run.stderr.split()[-1])
        pairs = [(seconds(command), seconds([planner, "--version"])) for _ in range(21)]
        fit, start = (statistics.median(column) for column in zip(*pairs, strict=True))
        print(f"{model.stat().st_size / 1e9:.0f} GB, with a header of {header_bytes / 1e6:.1f} MB")
    print(f"{json.loads(run.stdout)['layers']} layers in {fit * 1e3:.1f} ms ({start * 1e3:.1f} to start)")
    print(f"peak memory {peak_bytes / 1e6:.1f} MB")
    return 0 if fit < TARGET_SECONDS and peak_bytes < TARGET_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
