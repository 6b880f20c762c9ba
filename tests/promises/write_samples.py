"""Writes a profile and plans with today's programs, into a new folder beside this file.

Run it once for each new format version, as root, from the project's root:

    PYTHONPATH=tests python3 tests/promises/write_samples.py version2

The runs are made on scripts/test-cluster with an empty environment, so they hold nothing of this machine
but its processor's name and its memory's size.
A folder that a release has shipped is never written again.
"""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from apps.conftest import BIN, PROJECT
from user_files import write_user_files

SIMULATION = BIN.parent / "tests/backend/gpu"
SCRIPT = """
set -eux
# A plan stores its profiles' full paths, and /run is the test cluster's own.
cp -r . /run/job && cd /run/job
two="srun -N 2"
brief="--threads 1 --num_iterations 3 --num_warmup_iterations 1"
job="--model tiny.json --seq-length 16 --global-batch-size 4 --micro-batch-size 1"
layer="--hidden_size 64 --num_attention_heads 2 --seq_length 16 --vocab_size 128"

$two commsbench --collective all -b 1K -e 1K -n 3 -a 1 --notes 'Zürich, rack 7'
$two commsbench -b 1K -e 4K -f 4 -n 3 -z 0 --data-type bf16
$two commsbench --pt2pt one2one -b 1K -e 1K -n 3 --window 2
$two commsbench --pair -b 1K -e 1K -n 3
$two commsbench --mode comms-compute -b 1K -e 1K -n 3 --mm-dim 16 --num-compute 2
$two commsbench --mode dlrm -n 3 --batch-size 2 --emb-dim 4 --arch-mlp-bot 4-4 --arch-mlp-top 4-1
srun -N 4 commsbench --matrix -b 1K -e 1K -n 3
srun gemmbench -m 16 32 -n 32 -k 32 --layout nt --dtype fp32 fp8 --cache cold $brief
srun transformerbench --pass both $layer $brief
PLUMBLINE_CUDA_MODULE=./libsimulated_gpu.so LD_LIBRARY_PATH=nvml CUDA_VISIBLE_DEVICES=0 \\
  gemmbench --device cuda -m 16 -n 16 -k 16 --num_iterations 3 --output gpu.h5
srun -N 4 clusterbench accept --quick --gemm-size 64 --expect floors.json || test $? = 1
srun -N 1 clusterbench accept --quick --gemm-size 64
planner import all_gather.log mm.out --gpu H100-80GB --output gpu.h5
planner import profiles sailor --output gpu.h5

$two clusterbench profile $job --threads 1
planner --profiles run.h5 --micro-batch-size 1 --save-plan cpu.plan.json
$two transformerbench --plan cpu.plan.json --threads 1 --steps 3 --top 2
planner memory --model experts.json --gpus 2 --ep 2 --seq-length 16 --global-batch-size 2 --dtype fp32 \\
  --recompute-granularity full --recompute-method block --recompute-num-layers 1 --save-plan experts.plan.json
planner predict --model deepseek-v3 --gpu B200 --gpus 2048 --pp 16 --ep 64 --cp 2 --layout 'Et|(tt|)*30mL' \\
  --mtp-num-layers 1 --dtype fp8 --recompute-granularity selective --recompute-modules mla_up_proj moe_act \\
  --use-precision-aware-optimizer --exp-avg-dtype bf16 --save-plan gpu.plan.json
planner --model llama-3.1-8b --seq-length 2048 --global-batch-size 96 --cluster cluster.json --top 1 \\
  --save-plan mixed.plan.json

# A killed run stays in a side file.
gemmbench -m 16 -n 16 --k_range 16 1000000 16 --threads 1 --num_iterations 3 --cache cold &
until compgen -G 'run.h5.*.side'; do sleep 0.1; done
kill -KILL $!
wait
planner show run.h5 gpu.h5 --json >shown.json
cp ./*.h5* ./*.json "$OLDPWD"
"""


def main(name):
    target = Path(__file__).parent / name
    target.mkdir()
    with tempfile.TemporaryDirectory(prefix="samples") as scratch:
        folder = Path(scratch)
        write_user_files(folder)
        shutil.copy(SIMULATION / "libsimulated_gpu.so", folder)
        shutil.copytree(SIMULATION / "nvml", folder / "nvml")
        subprocess.run(
            [PROJECT / "scripts/test-cluster", "--slow-node", "n2=60mbit", "--", "bash", "-c", SCRIPT],
            cwd=folder,
            env={"PATH": f"{BIN}:{os.defpath}", "CUDA_VISIBLE_DEVICES": "-1"},
            stdin=subprocess.DEVNULL,
            check=True,
        )
        for file in folder.glob("*.plan.json"):
            shutil.copy(file, target)
        for file in (*folder.glob("*.h5"), *folder.glob("*.side"), folder / "shown.json"):
            (target / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
