"""The checks of correctness. Each part goes on past a failure."""

import json
import shutil
from collections.abc import Callable, Iterator

from .report import FAILED, SKIPPED, Outcome, outcome_of
from .runner import Run, Runner, program
from .speed import speed
from .training import training


def test(name: str, pattern: str = "*") -> list[str]:
    return [program(name), "--gtest_brief=1", "--gtest_color=no", f"--gtest_filter={pattern}"]


def test_outcome(name: str, run: Run) -> Outcome:
    if run.status == 0 and "[  PASSED  ] 0 tests" in run.stdout:
        return Outcome(name, FAILED, "no test ran", run)
    return outcome_of(name, run)


def device(runner: Runner) -> Iterator[Outcome]:
    sizes = ["-m", "64", "-n", "64", "-k", "64"]
    run = runner.run([program("gemmbench"), "--device", runner.device, *sizes, "--json"], 40)
    if run.status == 0:
        answer = json.loads(run.stdout)
        runner.facts |= answer["versions"] | {
            name: f"{value:.4g}" for name, value in answer.get("gpu", {}).items()
        }
    yield outcome_of("the device opens", run)
    if runner.on_gpu:
        query = "--query-gpu=name,memory.total,power.limit,clocks.max.sm"
        listing = runner.run(["nvidia-smi", query, "--format=csv,noheader"], 10, is_ours=False)
        runner.facts["nvidia-smi"] = "; ".join(listing.stdout.splitlines()) or listing.obstacle


def suite(runner: Runner) -> Iterator[Outcome]:
    if not runner.on_gpu:
        yield test_outcome("suite", runner.run(test("backend_cpu_test", "*/one_thread"), 120))
        return
    # A fault spoils its process's GPU for good, so each library gets a process.
    for name, pattern in {
        "own kernels": "Gpu/*-*Product*:*Attention*",
        "cuBLAS": "Gpu/*Product*",
        "cuDNN": "Gpu/GpuTest.*Attention*",
    }.items():
        yield test_outcome(f"suite: {name}", runner.run(test("backend_gpu_test", pattern), 70))


def sanitizer(runner: Runner) -> Iterator[Outcome]:
    path = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    for tool, pattern in {
        "memcheck": "*OwnKernels*:*Fill*/aligned:*FirstDifference*/aligned",
        "racecheck": "*TooWide*",
        "synccheck": "*TooWide*:*RowKernels*/aligned",
    }.items():
        name = f"compute-sanitizer: {tool}"
        command = [path, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        if runner.on_gpu:
            yield test_outcome(name, runner.run([*command, *test("backend_gpu_test", pattern)], 45))
        else:
            yield Outcome(name, SKIPPED, "there is no GPU")


def collectives(runner: Runner) -> Iterator[Outcome]:
    tests = test("nccl_test" if runner.on_gpu else "collectives_test")
    yield test_outcome("collectives on one rank", runner.run(tests, 40))
    run = runner.run(runner.on_two_ranks(tests), 60)
    if "Duplicate GPU" in run.stdout + run.stderr:
        yield Outcome("collectives on two ranks", SKIPPED, "this NCCL takes only one rank for each GPU")
    else:
        yield test_outcome("collectives on two ranks", run)


def commands(runner: Runner) -> Iterator[Outcome]:
    """The README's, with shorter limits."""
    small = (
        "" if runner.on_gpu else " --hidden_size 64 --num_attention_heads 2 --seq_length 32 --vocab_size 256"
    )
    for line in (
        f"clusterbench profile --model gpt2 --seq-length {256 if runner.on_gpu else 16} --time-limit 20",
        "planner --profiles run.h5",
        "planner show run.h5",
        "commsbench --collective all_gather" + (" -e 1G -f 8 -G 2" if runner.on_gpu else " -e 1K"),
        "gemmbench -m 1024 -k 1024 -n 1024 2048" + (" --dtype fp32 tf32 bf16 fp8" if runner.on_gpu else ""),
        "transformerbench --blocks all --use_flash" + small,
        "transformerbench --use_flash --pass both" + (small or " --model qwen3-30b-a3b --seq_length 2048"),
    ):
        name, *words = line.split()
        launch = [*runner.launcher(), "-n", "1"] if name == "commsbench" else []
        choice = [] if name == "planner" else ["--device", runner.device]
        yield outcome_of(f"`{line}`", runner.run([*launch, program(name), *words, *choice], 45))


# The most telling come first, in case time runs out.
PARTS: dict[str, Callable[[Runner], Iterator[Outcome]]] = {
    part.__name__: part for part in (device, suite, speed, commands, collectives, training, sanitizer)
}
