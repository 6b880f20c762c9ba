"""Profiles written once by the real programs, and the `plumbline` command run in an empty folder."""

import os
import shutil
import subprocess
from functools import cache

import pytest
from apps.conftest import BIN, Programs, programs, reference_data  # noqa: F401

from plumbline import cli

KERNELS = "--threads 1 --num_iterations 10 --num_warmup_iterations 1"
LAYER = "--num_attention_heads 2 --seq_length 32 --vocab_size 128"
# The ranks, and the command.
RUNS = {
    "collectives": (2, "commsbench --collective all_reduce all_gather -b 64 -e 64K -f 4 -n 40"),
    "overlap": (2, "commsbench --mode comms-compute -b 4K -e 16K --mm-dim 32 --num-compute 4 -n 20"),
    "matrix": (4, "commsbench --matrix -b 4K -e 4K -n 5"),
    "gemms": (2, f"gemmbench -m 16 32 64 -n 32 -k 32 48 {KERNELS}"),
    "layer": (None, f"transformerbench --pass both --hidden_size 64 {LAYER} {KERNELS}"),
    "layers": (None, f"transformerbench --use_flash --hidden_size 48 64 128 192 {LAYER} {KERNELS}"),
    "model": (2, "clusterbench profile --model tiny.json --global-batch-size 4"),
    "accept": (None, "clusterbench accept --quick --gemm-size 64 --expect floors.json"),
}


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    """Gives the profile of one of RUNS, which must not be changed."""
    runner = Programs(tmp_path_factory.mktemp("measured"))
    runner.write_config()
    (runner.folder / "floors.json").write_text(
        '{"gemm_flops_per_second": 1e15, "memory_bytes_per_second": 1e6}'
    )

    @cache
    def profile(name):
        ranks, command = RUNS[name]
        runner.run(*command.split(), "--output", f"{name}.h5", ranks=ranks, status=int(name == "accept"))
        return runner.folder / f"{name}.h5"

    return profile


@pytest.fixture
def copied(measured, tmp_path):
    return lambda name, to="run.h5": shutil.copy(measured(name), tmp_path / to)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `plumbline` in this process, which has loaded the libraries already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")

    def run(*words, status=0, has_answer=False):
        returned = cli.main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert returned == status, out + err
        if status > 1 and not has_answer:
            assert (out, err.count("plumbline: error: "), "Traceback" in err) == ("", 1, False), err
        return subprocess.CompletedProcess(words, status, out, err)

    return run
