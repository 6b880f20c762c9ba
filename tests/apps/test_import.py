"""`planner import`, and plans from what it stores."""

import itertools
import json
import re

import h5py
import pytest

PLAN = ("--profiles", "run.h5", "--model", "llama-3.1-8b", "--gpus", 64, "--tp", 1, "--pp", 1)


def nccl_log(gpu="NVIDIA H100 80GB HBM3", busbw=100e9, wrong_size=None):
    """all_gather on two nodes of eight."""
    lines = [
        f"# Rank {rank} Group 0 Pid 9 on n{rank // 8} device {rank % 8} [0x0{rank % 8}] {gpu}"
        for rank in range(16)
    ]
    lines.append("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong")
    for size in (2**20, 2**25, 2**30):
        half = f"{size * 15 / 16 / busbw * 1e6:.2f} {busbw * 16 / 15 / 1e9:.2f} {busbw / 1e9:.2f}"
        lines.append(f"{size} {size // 64} float none -1 {half} {int(size == wrong_size)} {half} 0")
    return "\n".join(lines) + "\n"


GEMMS = "Elapsed time for 4096x4096x4096: 0.001\nThroughput (in TFLOP/s) for 4096x4096x4096: 200.000\n"


def write(programs, name, text):
    (programs.folder / name).write_text(text)
    return name


def test_show_prints_what_import_stored(programs):
    imported = programs.json("planner", "import", write(programs, "a.log", nccl_log()))
    assert imported["results"] == programs.json("planner", "show", "run.h5")["results"]
    assert [row["busbw_bytes_per_second"] for row in imported["results"]] == pytest.approx(
        [100e9] * 6, rel=1e-3
    )
    text = programs.run("planner", "show").stdout
    assert "imported from a.log" in text
    assert "16 ranks on 2 nodes" in text
    assert "median" not in text


def test_a_second_import_replaces_the_first_and_says_so(programs):
    first = programs.run("planner", "import", write(programs, "mm.out", GEMMS))
    assert "--gpu NAME" in first.stderr
    assert "--gpu NAME" in programs.refusal("planner", *PLAN)
    copy = write(programs, "copy.out", GEMMS.replace("\n", "\r\n"))
    second = programs.run("planner", "import", copy, "mm.out", "--gpu", "h100")
    assert "in place of 1" in second.stderr
    assert "imported once" in second.stderr
    assert [row["device"] for row in programs.json("planner", "show")["results"]] == ["H100-80GB"]


def test_wrong_rows_are_reported_and_the_rest_are_kept(programs):
    result = programs.run("planner", "import", write(programs, "a.log", nccl_log(wrong_size=2**25)), status=1)
    assert "a.log, 1 row (line 19): wrong data" in result.stderr
    rows = programs.json("planner", "show")["results"]
    assert {(row["size_bytes"], row["status"]) for row in rows} == {
        (2**20, "ok"),
        (2**25, "wrong_data"),
        (2**30, "ok"),
    }
    assert "wrong_data: line 19: 1 wrong element" in programs.run("planner", "show").stdout


def test_a_run_with_wrong_data_is_used_in_no_plan(programs):
    failed = write(programs, "a.log", nccl_log(busbw=1e9) + "# Out of bounds values : 2 FAILED\n")
    programs.run("planner", "import", failed, status=1)
    answer = programs.json("planner", *PLAN, "--gpu", "H100")
    assert answer["plans"] == programs.json("planner", *PLAN[2:], "--gpu", "H100")["plans"]
    assert answer["runs_used"] == []


def test_conflicting_logs_give_one_answer_in_any_order_and_its_range_covers_them(programs):
    rates = {"slow.log": 3e9, "usual.log": 20e9, "fast.log": 100e9}
    layout = ("predict", *PLAN[2:], "--zero", 1, "--global-batch-size", 64, "--profiles")
    alone = {}
    for name, rate in rates.items():
        programs.run(
            "planner", "import", write(programs, name, nccl_log(busbw=rate)), "--output", name + ".h5"
        )
        alone[name] = programs.json("planner", *layout, name + ".h5")["step_seconds"]
    answers = []
    for index, order in enumerate(itertools.permutations(rates)):
        programs.run("planner", "import", *order, "--output", f"{index}.h5")
        answers.append(programs.json("planner", *layout, f"{index}.h5"))
    answer = answers[0]
    assert answers == [answer] * 6
    assert answer["step_seconds"] == alone["usual.log"]
    assert answer["step_low_seconds"] < alone["fast.log"] and answer["step_high_seconds"] > alone["slow.log"]
    slower, faster = (note for note in answer["notes"] if "conflict" in note)
    assert "slow.log" in slower and "fast.log" in faster and "usual.log" in slower


def test_a_log_that_was_cut_short_yields_to_a_complete_one(programs):
    cut = write(programs, "cut.log", "# nThread 1 nGpus 1\n" + nccl_log(busbw=200e9))
    result = programs.json("planner", "import", write(programs, "a.log", nccl_log()), cut)
    assert [run["state"] for run in result["runs"]] == ["complete", "interrupted"]
    assert programs.json("planner", *PLAN)["runs_used"] == [result["runs"][0]["id"]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.log"], "cannot read absent.log"),
        (["notes.txt"], "notes.txt holds no results"),
        (["--gpu", "B200"], "--gpu contradicts"),
        (["--nodes", 4], "--nodes contradicts"),
        (["--collective", "allgater"], "did you mean all_gather"),
        (["--output", "b.log"], "would overwrite an input"),
    ],
)
def test_a_failed_import_leaves_the_profile_untouched(programs, words, message):
    programs.run("planner", "import", write(programs, "a.log", nccl_log()))
    write(programs, "b.log", nccl_log(busbw=50e9))
    write(programs, "notes.txt", "all was well\n")
    before = {file.name: file.read_bytes() for file in programs.folder.iterdir()}
    assert message in programs.refusal("planner", "import", "b.log", *words, "--output", "run.h5")
    assert {file.name: file.read_bytes() for file in programs.folder.iterdir()} == before


def test_no_environment_is_copied(programs):
    half = {"time": 100.0, "alg_bw": 40.0, "bus_bw": 30.0, "nwrong": 0}
    document = {
        "args": ["all_gather_perf"],
        "env": ["NCCL_TOKEN=hush"],
        "results": [{"size": 4000000, "count": 250000, "type": "float", "out_of_place": half}],
    }
    result = programs.run("planner", "import", write(programs, "a.json", json.dumps(document)), "--json")
    assert "hush" not in result.stdout + result.stderr
    assert b"hush" not in (programs.folder / "run.h5").read_bytes()
    with h5py.File(programs.folder / "run.h5") as profile:
        assert ["environment" in run for run in profile["runs"].values()] == [False]


def test_a_plan_runs_at_the_logs_rates(programs):
    logs = write(programs, "a.log", nccl_log()), write(programs, "mm.out", GEMMS)
    runs = programs.json("planner", "import", *logs, "--gpu", "H100")["runs"]
    answer = programs.json("planner", *PLAN, "--zero", 1, "--cp", 1, "--framework", "plumbline")
    best = answer["plans"][0]
    assert set(answer["runs_used"]) == {run["id"] for run in runs}
    assert (answer["gpus_per_node"], answer["device_memory_bytes"] // 2**30) == (8, 79)
    assert best["measured_share"] == 0
    gradient_bytes = 4 * answer["parameters"]
    assert best["total_communication"]["gradient_reduction_seconds"] == pytest.approx(
        gradient_bytes * 63 / 64 / 100e9, rel=0.01
    )
    gemm_weights = answer["parameters"] - 128256 * 4096
    flops = 6 * gemm_weights * answer["seq_length"] * answer["global_batch_size"] / 64
    assert best["breakdown"]["products_seconds"] == pytest.approx(flops / 200e12, rel=0.06)


def test_a_gpu_outside_the_catalogue_is_explained_and_can_be_named(programs):
    log = write(programs, "a.log", nccl_log(gpu="NVIDIA Graphics Device"))
    assert "not in the catalogue" in programs.run("planner", "import", log).stderr
    assert "NVIDIA Graphics Device, which is not in the catalogue" in programs.refusal("planner", *PLAN)
    programs.run("planner", "import", log, "--gpu", "H200")
    assert programs.json("planner", *PLAN)["device"] == "H200"


def test_one_gpus_logs_are_never_used_for_another(programs):
    logs = write(programs, "a.log", nccl_log()), write(programs, "b.log", nccl_log("NVIDIA B200", 50e9))
    first, second = (run["id"] for run in programs.json("planner", "import", *logs)["runs"])
    fastest = programs.json("planner", *PLAN)
    assert fastest["runs_used"] == [first]
    assert any("also has times on B200" in note for note in fastest["notes"])
    assert programs.json("planner", *PLAN, "--gpu", "B200")["runs_used"] == [second]


@pytest.mark.parametrize(
    ("number", "ranks", "nodes", "status"),
    [
        (1, 8, 1, 0),
        (2, 8, 1, 0),
        (3, 16, 4, 0),
        (4, 16, 2, 0),
        (5, 16, 2, 0),
        (6, 1440, 0, 0),
        (7, 8, 1, 1),
        (8, 16, 2, 1),
    ],
)
def test_real_logs_give_their_own_bandwidths(programs, reference_data, number, ranks, nodes, status):
    (log,) = (reference_data / "nccl-logs").glob(f"{number:02}-*")
    text = log.read_text().split("hypercube")[0]
    printed = [line.split() for line in text.splitlines() if re.search(r"[1-9]\d* +\d+ +float ", line)]
    results = programs.json("planner", "import", log, status=status)["results"]
    assert {(row["ranks"], row["nodes"]) for row in results} == {(ranks, nodes)}
    assert {row["name"] for row in results if row["status"] != "ok"} == ({"hypercube"} if status else set())
    results = [row for row in results if row["status"] == "ok"]
    for variant, column in (("", -6), ("in_place", -2)):
        stored = [row["busbw_bytes_per_second"] / 1e9 for row in results if row["variant"] == variant]
        assert stored == pytest.approx([float(words[column]) for words in printed], rel=2e-3, abs=0.006)


def test_real_broken_runs_yield_no_time(programs, reference_data):
    (separate,), (failed,) = ((reference_data / "nccl-logs").glob(f"{number:02}-*") for number in (9, 10))
    assert programs.json("planner", "import", separate, status=1)["results"] == []
    assert not list(programs.folder.iterdir())
    rows = programs.json("planner", "import", failed, status=1)["results"]
    assert [(row["status"], row["median_seconds"]) for row in rows] == [("wrong_data", None)] * 2


def test_real_osu_and_param_logs_give_their_own_bandwidths(programs, reference_data):
    for name, column, unit, error in (
        ("osu-mbw_mr-cuda.txt", 1, 1e6, 0.006),
        ("param-2026-all_gather.txt", 9, 1e9, 6e-4),
    ):
        log = reference_data / "nccl-logs" / name
        rows = [line.split() for line in log.read_text().splitlines() if re.match(r"\d|\tCOMMS-RES-", line)]
        stored = [
            row["busbw_bytes_per_second"] / unit for row in programs.json("planner", "import", log)["results"]
        ]
        assert stored == pytest.approx([float(words[column]) for words in rows], abs=error)


def test_real_sizing_logs_give_their_own_rates(programs, reference_data):
    for log in (reference_data / "sizing").glob("*.out"):
        whole_layers = log.name.startswith("layer")
        cases = log.read_text().split("num_attention_heads")
        text = "".join(case for case in cases if not whole_layers or "tensor_mp_size: 1," in case)
        pattern = r"throughput .*: (\S+)" if whole_layers else r"Throughput .*: (\S+)"
        results = programs.json("planner", "import", log, status=int("_tp_" in log.name))["results"]
        stored = [row["flops_per_second"] / 1e12 for row in results if row["flops"] > 0]
        assert stored == pytest.approx([float(rate) for rate in re.findall(pattern, text)], rel=6e-4), (
            log.name
        )


@pytest.mark.parametrize(
    "line",
    [
        "gemmbench -m 8 -n 8 -k 8",
        "transformerbench --hidden_size 32 --num_attention_heads 2 --seq_length 8 --microbatch_size 1 "
        "--vocab_size 64 --use_flash --tensor_mp_size 1 2",
    ],
)
def test_our_own_sizing_text_is_refused(programs, line):
    programs.run(*line.split(), "--num_iterations", 1, "--output_file", "own.out")
    assert "--output FILE.h5" in programs.refusal("planner", "import", "own.out", "--gpu", "H100")
    assert not (programs.folder / "run.h5").exists()


def measured_and_imported(programs, line, ranks=2):
    """commsbench's own rows, and those imported from its text."""
    words = ("-b", "96K", "-e", "96K", "-n", 3, "-w", 1, "--output", "own.json")
    text = programs.run("commsbench", *line.split(), *words, ranks=ranks).stdout
    measured = json.loads((programs.folder / "own.json").read_text())["results"]
    return measured, programs.json("planner", "import", write(programs, "own.log", text))["results"]


def identities(rows):
    keys = ("name", "variant", "ranks", "size_bytes", "data_type", "timing_mode")
    return [[row[key] for key in keys] for row in rows]


@pytest.mark.parametrize("layout", ["nccl-tests", "param"])
@pytest.mark.parametrize(
    "line",
    [
        "--collective all_reduce,alltoall,sendrecv,incast,multicast -o max -d fp64 -z 0",
        "--collective incast,multicast,all_to_allv --src-ranks 0:1 --dst-ranks 2 -r 1 --splits uneven -z 1",
    ],
)
def test_our_own_logs_give_the_rows_that_were_measured(programs, layout, line):
    measured, imported = measured_and_imported(programs, f"{line} --format {layout}", ranks=3)
    assert identities(imported) == identities(measured)


def test_our_nccl_logs_keep_their_statistic_and_device(programs):
    _, from_text = measured_and_imported(programs, "--collective alltoall --format nccl-tests -a 2 -J j.json")
    from_json = programs.json("planner", "import", "j.json")["results"]
    assert [row["statistic"] for row in from_text + from_json] == ["fastest_rank"] * 2
    with h5py.File(programs.folder / "run.h5") as profile:
        assert {kind for run in profile["runs"].values() for kind in run["ranks/device_kind"]} == {b"cpu"}


def test_two_way_bandwidth_adds_the_directions_wherever_it_comes_from(programs):
    measured, imported = measured_and_imported(programs, "--pt2pt pairwise --window 4 --format param")
    with h5py.File(programs.folder / "run.h5") as profile:
        (run,) = profile["runs"].values()
        assert run["measurements/family"][-1] == b"composite"
    printed = float(re.findall(r"COMMS-RES +\d.*", (programs.folder / "own.log").read_text())[0].split()[-3])
    assert measured[-1]["name"] == imported[-1]["name"] == "pt2pt_two_way"
    assert imported[-1]["algbw_bytes_per_second"] == pytest.approx(printed * 1e9)
