"""The programs on GPUs: the real module as far as it goes without one, and then a simulated GPU."""

import os
import shutil
import subprocess
from pathlib import Path

import h5py
import pytest

PROJECT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("PLUMBLINE_BIN", PROJECT / "build/bin"))
MODULE = BIN.parent / "lib/libplumbline_cuda.so"
SIMULATION = BIN.parent / "tests/backend/gpu"
BENCHMARKS = ["commsbench", "gemmbench", "transformerbench", "clusterbench"]
GEMM = ["gemmbench", "-m", 48, "-n", 32, "-k", 16]
PROFILE = ["clusterbench", "profile", "--device", "cuda"]
# Of tests/backend/gpu/simulated.
SUSTAINED_RATE = 0.6 * 50e6
L2_BYTES = 4096
BRIEFLY = ["--device", "cuda", "-b", "1K", "-e", "1K", "-n", 2, "-w", 1]

with_cuda = pytest.mark.skipif(not MODULE.exists(), reason="the GPU back end is not built")


def environment(**variables):
    return {
        **os.environ,
        "CUDA_VISIBLE_DEVICES": "-1",
        **{name: str(text) for name, text in variables.items()},
    }


def simulated(**variables):
    return environment(PLUMBLINE_CUDA_MODULE=SIMULATION / "libsimulated_gpu.so", **variables)


def table(programs, name):
    with h5py.File(programs.folder / "run.h5") as profile:
        (run,) = profile["runs"].values()
        columns = {
            key: (data.asstr() if data.dtype.kind in "OS" else data)[:] for key, data in run[name].items()
        }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_without_a_gpu_auto_takes_the_cpu_and_says_so(programs):
    assert "Using the CPU" in programs.run(*GEMM, env=environment()).stderr
    assert "Using the" not in programs.run(*GEMM, "--device", "cpu").stderr


@with_cuda
@pytest.mark.parametrize("program", BENCHMARKS)
def test_the_module_loads_into_every_program_and_finds_no_gpu(programs, program):
    assert "CUDA finds none" in programs.refusal(program, "--device", "cuda", status=3, env=environment())


@with_cuda
def test_the_module_and_the_programs_keep_to_their_own_libraries():
    def libraries(path):
        return subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout

    assert not any(name in libraries(MODULE) for name in ("libmpi", "libhdf5"))
    assert not any(name in libraries(BIN / "clusterbench") for name in ("libcud", "libcublas", "libnccl"))


def test_a_module_that_is_missing_broken_or_of_another_build_is_named(programs):
    def refusal(module):
        return programs.refusal(
            *GEMM, "--device", "cuda", status=3, env=environment(PLUMBLINE_CUDA_MODULE=module)
        )

    assert "is missing" in refusal("other.so")
    (programs.folder / "other.so").write_text("no library")
    assert "does not load" in refusal("other.so")
    source = "void* plumbline_open_gpu(const char* id, void* request) { return 0; }"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", programs.folder / "other.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    assert "another build" in refusal("other.so")


@with_cuda
def test_a_gemm_is_stored_with_the_gpus_name_memory_launch_cost_and_sensors(programs):
    words = [*GEMM, "--device", "cuda", "--cuda_device", 3, "--cache", "cold", "--num_iterations", 1]
    answer = programs.json(*words, env=simulated(LD_LIBRARY_PATH=SIMULATION / "nvml"))
    (result,) = answer["results"]
    assert (result["status"], result["data_type"]) == ("ok", "bf16")
    assert set(answer["gpu"]) == {"launch_seconds"} | {
        f"{name}_bytes_per_second" for name in ("copy", "host_to_device", "device_to_host")
    }
    (rank,) = table(programs, "ranks")
    assert (rank["device_kind"], rank["device"], rank["memory_bytes"]) == ("gpu", "Simulated GPU", 80 << 30)
    assert rank["device_uuid"] == "GPU-00000000-0000-0000-0000-000000000003"
    rows = table(programs, "measurements")
    assert rows[-1]["detail"] == "a GPU was throttled: power cap, hardware thermal limit"
    metrics = {
        row["name"]: row["value"]
        for row in table(programs, "metrics")
        if row["measurement"] in (-1, len(rows) - 1)
    }
    assert metrics.pop("launch_seconds") == answer["gpu"]["launch_seconds"] > 0
    assert metrics == {
        "throttled": 1,
        "sm_clock_hertz": 1410e6,
        "memory_clock_hertz": 1593e6,
        "power_watts": 399.5,
    }


@with_cuda
def test_a_profile_of_gpus_covers_all_of_every_plan(programs):
    words = ["--model", programs.write_config(), "--micro-batch-size", 1, "--global-batch-size", 2]
    measured = programs.json(*PROFILE, *words, ranks=2, env=simulated(SIMULATED_DROOP=1))
    assert {row["status"] for row in measured["results"]} == {"ok"}
    assert [state["rank"] for state in measured["sustained"]] == [0, 1]
    assert len({rank["device_uuid"] for rank in table(programs, "ranks")}) == 2
    # Any other framework adds assumed time of its own.
    words = ["--profiles", "run.h5", "--micro-batch-size", 1, "--top", 99, "--framework", "plumbline"]
    plans = programs.json("planner", *words)["plans"]
    assert len(plans) >= 3
    assert [plan["measured_share"] for plan in plans] == pytest.approx([1] * len(plans))


def profile_small_model(programs, *words, **variables):
    """Its GEMMs are short enough to be batched, and their operands fit the simulated L2."""
    config = programs.write_config(
        model_type="gpt2", n_layer=2, n_embd=16, n_head=2, n_positions=8, vocab_size=128
    )
    job = ["--model", config, "--micro-batch-size", 1, "--global-batch-size", 1, *words]
    return programs.json(*PROFILE, *job, env=simulated(SIMULATED_DROOP=1, **variables))


@with_cuda
def test_a_profile_is_timed_at_the_sustained_clock_and_outranks_a_brief_run(programs):
    answer = profile_small_model(programs, SIMULATED_SLOW_PLANNING=1)
    (state,) = answer["sustained"]
    assert state["settled"]
    assert state["sustained_flops_per_second"] == pytest.approx(SUSTAINED_RATE, rel=0.02)
    assert state["brief_flops_per_second"] > 1.3 * SUSTAINED_RATE
    gemms = [row for row in answer["results"] if row["operation"] == "gemm"]
    assert len(gemms) >= 12
    assert {row["timing_mode"] for row in answer["results"]} == {"in_step"}
    # Planning each GEMM leaves the GPU idle for long enough to win back 40% of its droop.
    rates = [row["flops"] / row["median_seconds"] for row in gemms]
    assert rates == pytest.approx([SUSTAINED_RATE] * len(gemms), rel=0.05)

    def step_seconds():
        return programs.json("planner", "--profiles", "run.h5")["plans"][0]["step_seconds"]

    before = step_seconds()
    sizes = ["-m", 8, "-n", 16, "-k", 128, "--layout", "nt", "--num_iterations", 3]
    (brief,) = programs.json("gemmbench", "--device", "cuda", *sizes, env=simulated(SIMULATED_DROOP=1))[
        "results"
    ]
    assert (brief["shape"], brief["variant"]) in {(row["shape"], row["variant"]) for row in gemms}
    assert brief["flops"] / brief["median_seconds"] > 1.3 * SUSTAINED_RATE
    assert step_seconds() == before


@with_cuda
def test_a_profiles_gemms_never_find_their_weights_in_l2(programs):
    log = programs.folder / "gemms.log"
    profile_small_model(programs, SIMULATED_GEMM_LOG=log)
    # The newest last. cuBLAS is column-major, so a forward GEMM's first matrix is its transposed weights.
    touched = []
    warm = {"weights": 0, "input": 0}
    forward_calls = 0
    for line in log.read_text().splitlines():
        transposes, *numbers = line.split()
        matrices = list(zip(map(int, numbers[::2]), map(int, numbers[1::2]), strict=True))
        is_load = {size for _, size in matrices} == {64 * 64 * 2}
        if transposes == "10" and not is_load:
            forward_calls += 1
            for name, matrix in zip(warm, matrices[:2], strict=True):
                since = touched[touched.index(matrix) :] if matrix in touched else None
                warm[name] += since is not None and sum(size for _, size in since) < 4 * L2_BYTES
        touched = [matrix for matrix in touched[-200:] if matrix not in matrices] + matrices
    assert forward_calls > 100
    assert warm["weights"] == 0
    assert warm["input"] > 0


@with_cuda
def test_a_profile_that_has_no_time_to_settle_says_so(programs):
    words = ["--model", programs.write_config(), "--time-limit", 2]
    assert "had not settled" in programs.run(*PROFILE, *words, env=simulated(SIMULATED_DROOP=1)).stdout
    (seconds,) = [row["value"] for row in table(programs, "metrics") if row["name"] == "settling_seconds"]
    assert seconds < 0.6


@with_cuda
@pytest.mark.parametrize("gpus", [1, 2])
def test_quickstart_goes_the_whole_way_on_gpus(programs, gpus):
    checkout = programs.folder / "checkout"
    shutil.copytree(PROJECT / "scripts", checkout / "scripts")
    (checkout / "build").symlink_to(BIN.parent)
    listing = "".join(f"GPU {index}\n" for index in range(gpus))
    for name, body in {"install-packages": "", "cmake": "", "nvidia-smi": f"printf '{listing}'"}.items():
        (checkout / "scripts" / name).write_text(f"#!/bin/sh\n{body}\n")
        (checkout / "scripts" / name).chmod(0o755)
    variables = simulated(
        SIMULATED_DROOP=1, SIMULATED_GPUS=gpus, PATH=f"{checkout}/scripts:{os.environ['PATH']}"
    )
    del variables["CUDA_VISIBLE_DEVICES"]
    config = programs.write_config(
        model_type="gpt2", n_layer=2, n_embd=16, n_head=2, n_positions=8, vocab_size=128
    )
    command = [checkout / "scripts/quickstart", "--model", config]
    result = subprocess.run(command, cwd=programs.folder, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert f"{gpus} x Simulated GPU" in result.stdout
    assert f"peak memory, rank {gpus - 1}" in result.stdout


@with_cuda
def test_a_whole_layer_runs_in_both_passes(programs):
    sizes = ["--hidden_size", 32, "--num_attention_heads", 2, "--vocab_size", 64, "--seq_length", 16]
    words = ["--use_flash", "--pass", "both", "--microbatch_size", 1, "--num_iterations", 1]
    results = programs.json("transformerbench", "--device", "cuda", *sizes, *words, env=simulated())[
        "results"
    ]
    assert {row["status"] for row in results} == {"ok"}
    assert {row["pass"] for row in results if row["name"] == "layer"} == {"forward", "backward"}


@with_cuda
def test_collectives_are_replayed_from_graphs_and_pairs_run_at_once(programs):
    words = ["--collective", "all_reduce", "all_to_allv", "-G", 3, "--format", "nccl-tests"]
    assert (
        "replayed from a CUDA graph"
        in programs.run("commsbench", *BRIEFLY, *words, ranks=2, env=simulated()).stdout
    )
    assert {row["calls_per_sample"] for row in table(programs, "measurements")} == {6}
    text = programs.run("commsbench", *BRIEFLY, "--overlap-pair-pgs", ranks=2, env=simulated()).stdout
    assert "all_reduce+all_reduce" in text
    assert "in turn" not in text


@with_cuda
def test_a_launch_that_gives_no_rank_a_gpu_of_its_own_is_refused(programs):
    assert "ranks 0 and 1" in programs.refusal(
        "commsbench", *BRIEFLY, ranks=2, env=simulated(SIMULATED_GPUS=1)
    )
    assert "sees 8 GPUs" in programs.refusal(*GEMM, "--device", "cuda", "--cuda_device", 8, env=simulated())
    assert "nvidia-smi" in programs.refusal(
        *GEMM, "--device", "cuda", status=3, env=simulated(SIMULATED_GPUS=0)
    )
    assert not list(programs.folder.iterdir())


@with_cuda
def test_ranks_that_nccl_lets_share_a_gpu_are_marked(programs):
    shared = simulated(SIMULATED_GPUS=1, NCCL_MULTI_RANK_GPU_ENABLE=1)
    assert "ranks share a GPU" in programs.run("commsbench", *BRIEFLY, ranks=2, env=shared).stderr
    assert all(row["oversubscribed"] for row in table(programs, "measurements"))


@with_cuda
def test_mpi_gets_a_gpus_memory_only_if_it_can_take_it(programs):
    listing = subprocess.run(["ompi_info", "--parsable", "--all"], capture_output=True, text=True).stdout
    if "mpi_built_with_cuda_support:value:true" in listing:
        pytest.skip("this MPI is CUDA-aware")
    words = ["commsbench", *BRIEFLY, "--backend", "mpi"]
    assert "--backend nccl" in programs.refusal(*words, status=3, ranks=2, env=simulated())
    assert programs.json(*words, env=simulated())["results"][0]["variant"] == "mpi"
