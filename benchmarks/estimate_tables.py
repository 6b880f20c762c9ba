#!/usr/bin/env python3
"""Holds the catalogue and the extension of collectives against the tables of Vidur and SimuMax.

Give it checkouts of microsoft/vidur and MooreThreads/SimuMax.
"""

import argparse
import csv
import json
from collections import defaultdict
from pathlib import Path

from estimate_trials import Row, Trial, print_table, score

MIB = 1 << 20


def kernel(operation: str, variant: str, flops: int, traffic: int, seconds: float, **sizes: int) -> Row:
    shape = " ".join(f"{name}={size}" for name, size in sizes.items())
    names = {"operation": operation, "shape": shape, "type": "bf16", "variant": variant}
    return {**names, "ranks": 0, "nodes": 0, "flops": flops, "bytes": traffic, "seconds": seconds}


def gemm_row(m: int, n: int, k: int, variant: str, result_bytes: int, seconds: float, batch: int = 1) -> Row:
    traffic = batch * (2 * k * (m + n) + result_bytes * m * n)
    flops = 2 * batch * m * n * k
    return kernel("gemm", variant, flops, traffic, seconds, batch=batch, rows=m, inner=k, columns=n)


def read_csv(file: Path) -> list[dict[str, str]]:
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


def vidur_gemms(folder: Path) -> list[Row]:
    rows = []
    for model in ("7b", "70b"):
        for line in read_csv(folder / "meta-llama" / f"Llama-2-{model}-hf" / "mlp.csv"):
            tokens, tp = int(line["num_tokens"]), int(line["num_tensor_parallel_workers"])
            hidden, wide = int(line["n_embd"]), int(line["n_expanded_embd"]) // tp
            sizes = {
                "attn_pre_proj": ((hidden + 256 * int(line["n_kv_head"])) // tp, hidden),
                "attn_post_proj": (hidden, hidden // tp),
                "mlp_up_proj": (2 * wide, hidden),
                "mlp_down_proj": (hidden, wide),
            }
            for name, (n, k) in sizes.items() if tokens % 256 == 0 else ():
                rows.append(gemm_row(tokens, n, k, "nt", 2, float(line[f"time_stats.{name}.median"]) / 1e3))
    return rows


def simumax_row(table: str, key: dict[str, str], rate: float) -> Row:
    size = {name: int(value) for name, value in key.items() if value.isdigit()}
    if table == "matmul":
        result_bytes = (4 if key["out_dtype"] == "fp32" else 2) * (2 if key["accumulate"] == "True" else 1)
        b, m, n, k = (size[name] for name in "bmnk")
        return gemm_row(m, n, k, key["layout"].lower()[::-1], result_bytes, 2 * b * m * n * k / rate, b)
    if table == "group_matmul":
        groups, rows, n, k = size["ng"], size["ng"] * size["M"], size["N"], size["K"]
        variant = {"fwd": "output", "bwd_grad_act": "input_gradient"}.get(key["stage"], "weight_gradient")
        weight_bytes = 2 if variant != "weight_gradient" else 8 if key["main_grad_dtype"] == "fp32" else 4
        flops, traffic = 2 * rows * n * k, 2 * rows * (n + k) + weight_bytes * groups * n * k
        sizes = {"groups": groups, "rows": rows, "inputs": k, "outputs": n}
        return kernel("grouped_gemm", variant, flops, traffic, flops / rate, **sizes)
    # SimuMax counts the masked half too, and 2.5 forward passes for a backward one.
    head, value, length, heads = (size[name] for name in ("qk_head_dim", "v_head_dim", "seq_len", "head_num"))
    pairs, is_forward = size["batch"] * heads * length * length, table == "sdp_fwd"
    return kernel(
        "attention" if is_forward else "attention_backward",
        "causal",
        pairs * (head + value if is_forward else 3 * head + 2 * value),
        (2 if is_forward else 4) * length * (heads + size["kv_head_num"]) * (head + value),
        (2 if is_forward else 5) * pairs * (head + value) / rate,
        **{
            "batch": size["batch"],
            "sequence": length,
            "heads": heads,
            "head_size": head,
            "value_size": value,
        },
    )


def kernel_sets(vidur: Path, simumax: Path) -> dict[str, tuple[str, list[Row]]]:
    sets = {
        f"Vidur, {gpu}, GEMMs": (gpu, vidur_gemms(vidur / "compute" / gpu.lower()))
        for gpu in ("A100", "H100", "A40")
    }
    titles = {"matmul": "GEMMs", "group_matmul": "grouped", "sdp_fwd": "attention", "sdp_bwd": "attention"}
    for file, gpu in (("a100_pcie", "A100-PCIe"), ("b200_bf16_ceperm", "B200")):
        tables = json.loads((simumax / f"{file}.json").read_text())["accelerator"]["op"]
        for table, title in titles.items():
            for text, share in tables[table]["accurate_efficient_factor"].items():
                key = dict(piece.split("=") for piece in text.split(", "))
                row = simumax_row(table, key, share * tables[table]["tflops"] * 1e12)
                sets.setdefault(f"SimuMax, {gpu}, {title}", (gpu, []))[1].append(row)
    return sets


def vidur_curves(folder: Path) -> dict[tuple[int, int], list[Row]]:
    """All-reduce by ranks and nodes."""
    curves: dict[tuple[int, int], list[Row]] = defaultdict(list)
    for line in read_csv(folder / "all_reduce.csv"):
        ranks, size = int(line["num_workers"]), int(line["size"])
        nodes = ranks // int(line["devices_per_node"])
        seconds = float(line["time_stats.all_reduce.median"]) / 1e3
        row = kernel("all_reduce", "", 0, size, seconds, bytes=size)
        curves[ranks, nodes].append({**row, "ranks": ranks, "nodes": nodes})
    return curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vidur", type=Path)
    parser.add_argument("simumax", type=Path)
    arguments = parser.parse_args()
    vidur = arguments.vidur / "data" / "profiling"

    table = []
    for name, (gpu, rows) in kernel_sets(vidur, arguments.simumax / "configs" / "system").items():
        rows = list({(row["operation"], row["shape"], row["variant"]): row for row in rows}.values())
        fifths = [
            Trial([row for index, row in enumerate(rows) if index % 5 != part], rows[part::5])
            for part in range(5)
        ]
        table.append(
            [name, str(len(rows)), *score([Trial([], rows)], device=gpu), *score(fifths, device=gpu)]
        )
    print_table(
        ["Table", "Rows", "Catalogue alone", "Range held", "Each fifth left out", "Range held"], table
    )

    table = []
    for gpu in ("A100", "H100"):
        curves = vidur_curves(vidur / "network" / f"{gpu.lower()}_dgx")
        for ranks in (2, 4):
            asked = [row for row in curves[8, 1] if row["bytes"] >= 16 * MIB]
            table.append([f"{gpu}, {ranks} to 8 GPUs", *score([Trial(curves[ranks, 1], asked)], device=gpu)])
    print_table(["All-reduce in a node, 16 to 64 MiB", "Error", "Range held"], table)


if __name__ == "__main__":
    main()
