"""`clusterbench accept` on one host: its outputs, its refusals, and its form on simulated GPUs."""

import json
import os
import xml.etree.ElementTree as xml
from pathlib import Path

import h5py
import pytest

TESTS = Path(os.environ.get("PLUMBLINE_BIN", Path(__file__).parents[2] / "build/bin")).parent / "tests"
GPU_MODULE = TESTS / "backend/gpu/libsimulated_gpu.so"
ACCEPT = ["clusterbench", "accept", "--quick", "--gemm-size", 64, "--message-size", "64K"]
# Ranks that share two busy cores are no measure of each other.
LENIENT = [*ACCEPT, "--tolerance", 0.9]

pytestmark = pytest.mark.skipif(
    Path("/proc/driver/nvidia").exists(), reason="this host's own GPUs would be left untested"
)


def outcomes(answer):
    return {check["name"]: check["outcome"] for check in answer["checks"]}


def test_one_host_passes_and_says_that_it_had_no_floor(programs):
    text = programs.run(*ACCEPT).stdout
    assert "give --baseline or --expect" in text
    assert text.endswith("Verdict: pass\n")
    assert programs.run("planner", "show").stdout.endswith("Verdict: pass\n")


def test_a_missed_floor_fails_alike_in_every_output(programs):
    (programs.folder / "floors.json").write_text(json.dumps({"gemm_flops_per_second": 1e18}))
    words = [*LENIENT, "--expect", "floors.json", "--junit", "checks.xml"]
    answer = programs.json(*words, ranks=2, status=1)
    assert answer["verdict"] == "fail"
    assert [name for name, outcome in outcomes(answer).items() if outcome != "pass"] == ["gemm"]
    assert "node_all_reduce" in outcomes(answer)
    assert [(suspect["kind"], suspect["hosts"]) for suspect in answer["suspects"]] == [
        ("node", [answer["exclude"]])
    ]
    suite = xml.parse(programs.folder / "checks.xml").getroot()
    assert (int(suite.get("tests")), len(suite.findall("*/failure"))) == (len(answer["checks"]), 1)
    with h5py.File(programs.folder / "run.h5") as profile:
        (run,) = profile["runs"].values()
        assert run.attrs["verdict"].decode() == "fail"
        assert list(run["checks/outcome"].asstr()) == [check["outcome"] for check in answer["checks"]]
    assert "holds no acceptance run that passed" in programs.refusal(*ACCEPT, "--baseline", "run.h5")


def gaps(answer):
    assert answer["verdict"] == "incomplete"
    return {check["name"]: check["remark"] for check in answer["checks"] if check["outcome"] != "pass"}


def test_a_launch_smaller_than_its_allocation_is_incomplete_unless_that_is_meant(programs):
    environment = os.environ | {"SLURM_JOB_NUM_NODES": "64", "SLURM_NTASKS": "512"}
    ((name, remark),) = gaps(programs.json(*ACCEPT, status=3, env=environment)).items()
    assert name == "allocation" and "512 ranks on 64 nodes" in remark
    answer = programs.json(*ACCEPT, "--nodes", 1, env=environment)
    assert all(check["threshold_source"] for check in answer["checks"])


def test_a_floor_that_nothing_checked_is_incomplete(programs):
    floors = {"link_bytes_per_second": 44e9, "all_reduce_bytes_per_second": 1e15, "gemm_flops_per_second": 1}
    (programs.folder / "floors.json").write_text(json.dumps(floors))
    assert set(gaps(programs.json(*ACCEPT, "--expect", "floors.json", status=3))) == {"link", "all_reduce"}


def test_checks_that_the_time_limit_leaves_out_are_gaps(programs):
    left_out = gaps(programs.json(*LENIENT, "--time-limit", 0.1, ranks=2, status=3))
    assert "time limit of 0.1 s" in left_out["node_all_reduce"]


TORCHRUN = {"WORLD_SIZE": "16", "RANK": "3", "LOCAL_WORLD_SIZE": "8", "TORCHELASTIC_RUN_ID": "none"}
ONE_TASK_A_NODE = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", "PMIX_RANK": "0"}


@pytest.mark.parametrize(
    "command", [ACCEPT, ["clusterbench", "profile"], ["commsbench"], ["gemmbench"], ["transformerbench"]]
)
@pytest.mark.parametrize("variables", [{"WORLD_SIZE": "16"}, TORCHRUN, TORCHRUN | ONE_TASK_A_NODE])
def test_every_benchmark_refuses_a_world_that_it_did_not_join(programs, command, variables):
    assert "WORLD_SIZE is 16" in programs.refusal(*command, env=os.environ | variables)
    assert not list(programs.folder.iterdir())


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ({"WORLD_SIZE": "1", "RANK": "0"}, None),
        ({"SLURM_JOB_NUM_NODES": "64", "SLURM_NTASKS": "512"}, None),
        ({"WORLD_SIZE": "16", "RANK": "0"}, 2),
    ],
)
def test_a_job_scripts_variables_do_not_stop_a_benchmark(programs, variables, ranks):
    words = ["gemmbench", "-m", 8, "-k", 8, "-n", 8]
    assert programs.json(*words, ranks=ranks, env=os.environ | variables)["results"]


def test_a_burn_in_repeats_the_checks(programs):
    result = programs.run(*ACCEPT, "--duration", 4)
    assert "in cycle 2" in result.stderr
    assert "burn_in" in result.stdout
    assert "gemm_steadiness" in result.stdout


def test_a_burn_in_that_is_cut_short_has_not_passed(programs):
    with programs.start(*ACCEPT, "--duration", 200, "--output", "so_far.json") as process:
        assert any("in cycle 2" in line for line in process.stderr)
        process.terminate()
    answer = json.loads((programs.folder / "so_far.json").read_text())
    assert answer["verdict"] == "incomplete"
    assert [name for name, outcome in outcomes(answer).items() if outcome != "pass"] == ["burn_in"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--baseline", "absent.h5"], "absent.h5"),
        (["--expect", "absent.json"], "absent.json"),
        (["--junit", "absent/checks.xml"], "absent"),
        (["--tolerance", 10], "--tolerance"),
        (["--time-limit", 10, "--duration", 10], "only one of them"),
        (["--quik"], "--quick"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(programs, words, message):
    assert message in programs.refusal(*ACCEPT, *words, ranks=2)
    assert not list(programs.folder.iterdir())


@pytest.mark.skipif(not GPU_MODULE.exists(), reason="the GPU back end is not built")
def test_a_gpu_in_a_bad_way_is_named_by_its_uuid(programs):
    variables = {"PLUMBLINE_CUDA_MODULE": str(GPU_MODULE), "LD_LIBRARY_PATH": str(TESTS / "acceptance/nvml")}
    answer = programs.json(*LENIENT, "--device", "cuda", ranks=3, status=1, env=os.environ | variables)
    (suspect,) = answer["suspects"]
    assert (suspect["kind"], suspect["component"]) == ("device", "GPU-00000000-0000-0000-0000-000000000002")
    found = outcomes(answer)
    failed = {name for name, outcome in found.items() if outcome == "fail"}
    assert failed == {"active_nvlinks", "uncorrected_ecc_errors", "row_remapping_trouble", "pcie_lanes"}
    assert found["nvlink_recoveries"] == "not_measured"
    assert {
        found[name] for name in ("exact_product", "gemm", "throttling", "host_to_device", "node_all_reduce")
    } == {"pass"}
