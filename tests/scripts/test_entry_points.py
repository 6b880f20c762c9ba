import re
import shutil

import pytest


def launch_options(machine):
    profile, train = machine.calls("mpirun")[-2:]
    options = profile[: profile.index(str(machine.root / "build/bin/clusterbench"))]
    assert train[: len(options) + 3] == [
        *options,
        str(machine.root / "build/bin/transformerbench"),
        "--plan",
        "plan.json",
    ]
    return " ".join(options)


@pytest.mark.parametrize(
    ("cpus", "expected"),
    [
        ({"cores": 1, "threads": 2}, "-n 1 --map-by slot:PE=1 --bind-to core"),
        ({"cores": 2}, "-n 2 --map-by slot:PE=1 --bind-to core"),
        ({"cores": 13, "threads": 2}, "-n 2 --map-by slot:PE=6 --bind-to core"),
        ({"cores": 8, "threads": 2, "allowed": "3,11"}, "-n 1 --bind-to none --oversubscribe"),
        ({"cores": 8, "threads": 2, "allowed": "2,9-10"}, "-n 2 --bind-to none --oversubscribe"),
    ],
)
def test_quickstart_shares_the_physical_cores_that_it_may_use(machine, cpus, expected):
    machine.set_user(1000)
    machine.set_cpus(**cpus)
    assert machine.run("scripts/quickstart").returncode == 0
    assert launch_options(machine) == expected


def add_gpus(machine, count, mebibytes=81559):
    listing = "\n".join(f"GPU {index}" for index in range(count))
    machine.stand_in("nvidia-smi", f"[ $1 = --list-gpus ] && echo '{listing}' || echo '{mebibytes}'")
    machine.stand_in(machine.root / "build/lib/libplumbline_cuda.so")


def profiled_model(machine):
    words = machine.calls("mpirun")[-2]
    return words[words.index("--model") + 1]


@pytest.mark.parametrize(
    ("count", "visible", "ranks"),
    [(1, None, 1), (8, None, 8), (2, "1", 1), (8, "0,3,GPU-8f6", 3), (8, "0,1,-1,2", 2), (1, "0,1", 1)],
)
def test_quickstart_launches_a_rank_for_each_visible_gpu(machine, count, visible, ranks):
    add_gpus(machine, count)
    variables = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    assert machine.run("scripts/quickstart", **variables).returncode == 0
    assert launch_options(machine).startswith(f"-n {ranks} ")
    assert "PE=0" not in launch_options(machine)
    assert profiled_model(machine) == "llama-3.1-8b"
    assert machine.calls("planner")[-1][-4:] == ["--cp", "1", "--zero", "1"]


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
def test_quickstart_takes_the_cpus_job_if_the_gpus_are_hidden(machine, visible):
    add_gpus(machine, 8)
    assert machine.run("scripts/quickstart", CUDA_VISIBLE_DEVICES=visible).returncode == 0
    assert launch_options(machine).startswith("-n 2 ")
    assert profiled_model(machine) == "gpt2"


def test_quickstart_asks_the_planner_which_model_a_small_gpu_holds(machine):
    add_gpus(machine, 1, 16376)
    machine.stand_in(machine.root / "build/bin/planner", 'case "$*" in *8b*16376MiB*) exit 1;; esac')
    assert machine.run("scripts/quickstart").returncode == 0
    assert profiled_model(machine) == "llama-3.2-1b"


def test_quickstart_says_what_to_do_about_a_gpu_without_its_back_end(machine):
    add_gpus(machine, 1)
    (machine.root / "build/lib/libplumbline_cuda.so").unlink()
    result = machine.run("scripts/quickstart")
    assert (result.returncode, machine.calls("mpirun")) == (3, [])
    assert "CUDA_VISIBLE_DEVICES= " in result.stderr


def test_quickstart_works_as_root_where_binding_is_forbidden(machine):
    machine.set_mpirun('case "$*" in *"--bind-to core"*) exit 1;; esac')
    assert machine.run("scripts/quickstart").returncode == 0
    assert launch_options(machine) == "-n 2 --allow-run-as-root --bind-to none --oversubscribe"


def test_quickstart_gives_other_launchers_none_of_open_mpis_options(machine):
    machine.set_mpirun(version="HYDRA build details:")
    assert machine.run("scripts/quickstart").returncode == 0
    assert launch_options(machine) == "-n 2"

    (machine.tools / "mpirun").unlink()
    machine.stand_in("srun")
    assert machine.run("scripts/quickstart", SLURM_JOB_ID="7").returncode == 0
    assert [call[:4] for call in machine.calls("srun")] == [["-N", "1", "-n", "2"]] * 2


def test_quickstart_says_how_to_go_on_without_a_launcher(machine):
    (machine.tools / "mpirun").unlink()
    result = machine.run("scripts/quickstart")
    assert result.returncode == 3
    assert "salloc" in result.stderr


def test_quickstart_of_the_planner_alone_needs_no_mpi(machine):
    machine.set_missing(unknown="libopenmpi-dev|libdnnl-dev")
    assert machine.run("scripts/quickstart", "--planner-only").returncode == 0
    assert "-DPLUMBLINE_PLANNER_ONLY=ON" in machine.calls("cmake")[0]
    assert machine.calls("apt-get") == machine.calls("mpirun") == []
    assert len(machine.calls("planner")) == 1


def test_quickstart_builds_in_the_checkout_and_plans_in_the_callers_folder(machine):
    machine.stand_in("cmake", "pwd -P")
    machine.stand_in(machine.root / "build/bin/planner", "pwd -P")
    result = machine.run("scripts/quickstart")
    assert result.stdout.splitlines() == [str(machine.root), str(machine.root), str(machine.elsewhere)]
    assert machine.calls("planner") == [["--profiles", "run.h5", "--save-plan", "plan.json"]]
    assert "a\\ checkout/build/bin/planner --profiles run.h5 --save-plan plan.json\n" in result.stderr


def test_quickstart_prints_no_plan_if_profiling_failed(machine):
    machine.set_mpirun("exit 3")
    assert machine.run("scripts/quickstart").returncode == 3
    assert machine.calls("planner") == []


def test_the_test_script_passes_on_arguments_and_the_result(machine):
    machine.stand_in("ctest", "exit 8")
    assert machine.run("scripts/test", "-R", "two words").returncode == 8
    assert machine.calls("ctest") == [["--preset", "default", "-R", "two words"]]


def write_sources(machine, *names):
    for name in names:
        (machine.root / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.root / name).write_text('#include "core/a.hpp"\n')


def test_lint_runs_every_linter_on_its_own_files_before_failing(machine):
    write_sources(machine, "src/a.hpp", "src/b c.cpp", "tools/a.py", "tests/t.py", "build-x/made.cpp")
    write_sources(machine, "src/page/a.js")
    machine.stand_in("clang-format-19", "exit 1")
    machine.stand_in(machine.root / "scripts/tidy-changed", "echo a finding; exit 1")
    result = machine.run("scripts/lint")
    assert (result.returncode, result.stdout) == (1, "a finding\n")
    assert "found problems with: clang-format clang-tidy\n" in result.stderr
    assert machine.calls("clang-format-19")[0][-2:] == ["src/a.hpp", "src/b c.cpp"]
    assert machine.calls("tidy-changed") == [["src/b c.cpp"]]
    assert machine.calls("eslint")[0][-1] == "src/page/a.js"
    assert {".ci/run", "scripts/common.sh", "scripts/lint"} < set(machine.calls("shellcheck")[0])
    python = [(call[1], [word for word in call if word.endswith(".py")]) for call in machine.calls("python")]
    both = ["tests/t.py", "tools/a.py"]
    assert python[1:] == [("ruff", both), ("ruff", both), ("mypy", ["tools/a.py"])]


def test_lint_reaches_a_named_header_through_a_source_that_includes_it(machine):
    write_sources(machine, "src/core/a.hpp", "src/user.cpp", "tests/user.cpp")
    assert machine.run("scripts/lint", "../a checkout/src/core/a.hpp").returncode == 0
    assert machine.calls("tidy-changed") == [["src/user.cpp"]]
    assert machine.calls("shellcheck") == []


def test_ci_runs_every_stage_and_fails_if_one_did(machine):
    machine.stand_in(machine.root / "scripts/check-install")
    assert machine.run(".ci/run").returncode == 0
    assert len(machine.calls("check-install")) == 1
    configured = [call for call in machine.calls("cmake") if "-DPLUMBLINE_TESTS=ON" in call]
    assert [call[-1] for call in configured] == ["-DPLUMBLINE_WARNINGS_AS_ERRORS=ON"] * 2

    machine.stand_in("ctest", "[ $2 = sanitize ]")
    result = machine.run(".ci/run")
    assert result.returncode == 1
    assert "these stages failed: tests\n" in result.stderr
    assert machine.calls("ctest")[1] == ["--preset", "sanitize"]
    assert len(machine.calls("shellcheck")) == 1


def stage_seconds(result):
    rows = re.findall(r"(?m)^  (\S+) +(\d+):(\d\d)$", result.stderr)
    return {name: 60 * int(minutes) + int(seconds) for name, minutes, seconds in rows}


def test_ci_ends_with_the_time_of_each_stage_even_a_failed_one(machine):
    machine.stand_in(machine.root / "scripts/check-install", f"{shutil.which('sleep')} 1; exit 1")
    result = machine.run(".ci/run")
    seconds = stage_seconds(result)
    assert " ".join(seconds) == "packages build tests install sanitizer-build sanitizer-tests lint total"
    assert seconds.pop("total") >= sum(seconds.values()) >= seconds["install"] >= 1
    assert result.stderr.endswith("these stages failed: install\n")


def test_ci_stops_if_it_cannot_have_its_packages(machine):
    machine.set_missing(unknown="cmake")
    machine.stand_in("apt-get", "exit 100")
    result = machine.run(".ci/run")
    assert (result.returncode, machine.calls("cmake")) == (1, [])
    assert list(stage_seconds(result)) == ["packages", "total"]


@pytest.mark.parametrize(
    "script", ["check-conda", "check-install", "install-packages", "lint", "quickstart", "test"]
)
def test_help_explains_and_does_nothing(machine, script):
    result = machine.run(f"scripts/{script}", "--help")
    assert result.stdout.startswith(f"Usage: scripts/{script}")
    assert machine.log.read_text() == ""
