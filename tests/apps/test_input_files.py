"""Files past the limits, other programs' HDF5 files, and the user's locale."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

MIB = 1 << 20
JOB = ("--model", "gpt2", "--global-batch-size", 8)
COMMANDS = {
    "config.json": ("memory", "--model"),
    "cluster.json": (*JOB, "--cluster"),
    "gpus.json": ("gpus", "--catalogue"),
    "hostfile": (*JOB, "--cluster", "nodes.json", "--hostfile"),
    "runs.csv": ("predict", "--runs"),
    "train.sh": ("memory", "--megatron-args"),
    "job.out": ("import",),
}
RUNS = "model,gpu,gpus,seq,global_batch,step_seconds\n"
OSU = "# OSU MPI Latency Test v7.3\n# Size Latency (us)\n1024 12.50\n"


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (768 * MIB, 768 * MIB))


def numbered(pattern, count, separator=","):
    return separator.join(pattern.replace("@", str(number)) for number in range(1, count + 1))


PAST_THE_LIMITS = {
    "deep": ("config.json", lambda: "[" * MIB, "more than 64 levels"),
    "values": ("config.json", lambda: "[" + "{}," * 2_000_000 + "1]", "more than 2,000,000 values"),
    "keys": ("config.json", lambda: "{" + numbered('"@":0', 1_000_000) + "}", 'no "model_type"'),
    "kinds": (
        "cluster.json",
        lambda: '{"groups":[' + numbered('{"gpu":"@","gpus":1}', 100_000) + "]}",
        "more than 256 kinds",
    ),
    "names": ("gpus.json", lambda: '{"devices":[' + numbered('{"name":"@"}', 2001) + "]}", "2,000 names"),
    "gpus": ("hostfile", lambda: "a 8\n" * 200_000, "more than 1,048,576 GPUs"),
    "host line": ("hostfile", lambda: "a " * (30 * MIB), "line 1 is longer than 4 MiB"),
    "rows": ("runs.csv", lambda: RUNS + "a,,,,,\n" * 100_001, "100,000 rows"),
    "cells": (
        "runs.csv",
        lambda: "global_batch," + numbered("c@", 999) + "\n" + ("1," * 999 + "1\n") * 2001,
        "2,000,000 filled cells",
    ),
    "columns": ("runs.csv", lambda: RUNS + "1," * (7 * MIB), "16,384 columns"),
    "table": ("runs.csv", lambda: RUNS + "\n" * (16 * MIB), "larger than 16 MiB"),
    "script": ("train.sh", lambda: "a;" * (30 * MIB), "more than 2 MiB of script"),
    "sourcing": ("train.sh", lambda: ". train.sh\n" + "a;" * 100_000, "calls itself too often"),
    "parameters": ("train.sh", lambda: 'f() { f "$@" "$@"; }; f a', "expands too far"),
    "arguments": ("train.sh", lambda: "hidden_size .. 8\n" + numbered("a@ .. 1", 10_000, "\n"), "10,000 arg"),
    "lines": ("job.out", lambda: "a\n" * (30 * MIB), "1,000,000 lines"),
    "words": ("job.out", lambda: ("a " * 1000 + "\n") * 30_000, "8,000,000 words"),
    "log line": ("job.out", lambda: "a " * (30 * MIB), "line 1 is longer than 4 MiB"),
}


@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_a_file_past_a_limit_is_refused_in_little_memory(programs, case):
    name, text, cause = PAST_THE_LIMITS[case]
    (programs.folder / name).write_text(text())
    message = programs.refusal("planner", *COMMANDS[name], name, preexec_fn=capped)
    (programs.folder / name).unlink()
    assert cause in message and name in message


@pytest.mark.parametrize("name", COMMANDS)
def test_a_huge_file_and_an_endless_one_are_not_read(programs, name):
    with (programs.folder / name).open("w") as stream:
        stream.write("text\n" * 10_000)
        stream.truncate(8192 * MIB)
    assert "is larger than" in programs.refusal("planner", *COMMANDS[name], name, preexec_fn=capped)
    assert "not a text file" in programs.refusal("planner", *COMMANDS[name], "/dev/zero", preexec_fn=capped)


def test_a_column_that_is_not_used_is_named(programs):
    (programs.folder / "runs.csv").write_text("Job ID,empty," + RUNS + "2,,gpt2,T4,2,512,8,\n")
    warnings = programs.run("planner", "predict", "--runs", "runs.csv").stderr
    assert "runs.csv: these columns are not used: job_id\n" in warnings


def test_a_misspelt_column_is_refused_where_a_default_would_take_its_place(programs):
    def write(columns, cells):
        (programs.folder / "runs.csv").write_text(f"{columns},{RUNS}{cells},gpt2,T4,2,512,8,\n")
        return "planner", "predict", "--runs", "runs.csv"

    meant = {
        "tp": ["TP size", "tensor-model-parallel-size"],
        "pp": ["pipeline_parallel"],
        "micro_batch": [
            "micro_bacth",
            "microbatch",
            "micro_batcch",
            "mikro_batch",
            "Micro batch size",
            "mbs",
        ],
    }
    for column, spellings in meant.items():
        for spelling in spellings:
            assert f"rename it to {column}" in programs.refusal(*write(spelling, 2))
    programs.run(*write("tp,tp_size,ep_overlap,logs,model_size", "2,2,1,a,124M"))


def test_a_folder_from_macos_is_imported_without_its_hidden_files(programs):
    (programs.folder / "._times.csv").write_bytes(b"\0\5\26\7")
    (programs.folder / "times.csv").write_text(
        "model,gpu,micro_batch,tp,layer,forward_seconds,backward_seconds,update_seconds\ntoy,T4,1,1,0,1,2,3\n"
    )
    assert len(programs.json("planner", "import", ".")["runs"]) == 1


def import_log(programs, **options):
    (programs.folder / "osu.out").write_text(OSU)
    return programs.json("planner", "import", "osu.out", "--nodes", 2, **options)


def run_analysis(programs, *words, env=os.environ):
    package = Path(__file__).resolve().parents[2] / "analysis"
    return subprocess.run(
        [sys.executable, "-B", "-m", "plumbline", *words],
        cwd=programs.folder,
        env={**env, "PYTHONPATH": str(package)},
        capture_output=True,
        text=True,
        check=False,
    )


def add_huge_dataset(file):
    """Only its last bytes are written, so it takes little of the disk."""
    with h5py.File(file, "a") as root:
        root.create_dataset("tokens", (4096 * MIB,), "u1")[-1] = 1


@pytest.mark.parametrize("kind", ["cut", "foreign", "huge and foreign", "huge and cut"])
def test_a_wrong_hdf5_file_gets_one_line_and_is_kept(programs, kind):
    file = programs.folder / "run.h5"
    if "cut" in kind:
        import_log(programs)
    else:
        h5py.File(file, "w").close()
    if "huge" in kind:
        add_huge_dataset(file)
    if "cut" in kind:
        os.truncate(file, file.stat().st_size // 2)
    before = file.stat()
    (programs.folder / "osu.out").write_text(OSU)
    cause = "run.h5 is damaged" if "cut" in kind else "run.h5 is an HDF5 file but not a Plumbline profile"
    for words in (("show",), (*JOB, "--profiles"), ("predict", "--runs"), ("import", "osu.out", "--output")):
        printed = programs.run("planner", *words, "run.h5", status=2, preexec_fn=capped).stderr
        assert cause in printed and printed.count("\n") == 1
    result = run_analysis(programs, "csv", "run.h5")
    assert result.returncode == 2 and cause in result.stderr and result.stderr.count("\n") == 1
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_large_profile_is_still_read(programs):
    import_log(programs)
    with h5py.File(programs.folder / "run.h5", "a") as root:
        root.create_dataset("extra", (65 * MIB,), "u1")[-1] = 1
    assert programs.json("planner", "show", "run.h5")["results"][0]["median_seconds"] == pytest.approx(
        12.5e-6
    )


def test_a_locale_with_decimal_commas_changes_no_number(programs):
    if not shutil.which("localedef") or not Path("/usr/share/i18n/locales/de_DE").exists():
        pytest.skip("no sources of locales")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", programs.folder / "de_DE"], check=True)
    german = {**os.environ, "LOCPATH": str(programs.folder), "LC_ALL": "de_DE"}
    assert subprocess.check_output(["locale", "decimal_point"], env=german, text=True) == ",\n"

    (programs.folder / "runs.csv").write_text(RUNS + "gpt2,T4,2,1024,8,1.125\n")
    (programs.folder / "gpus.json").write_text(json.dumps({"devices": [{"name": "T4", "memory_gib": 14.5}]}))
    for words in (
        ("predict", "--runs", "runs.csv", "--catalogue", "gpus.json"),
        ("memory", *JOB, "--gpu-memory", "14.5G", "--hidden-dropout", "0.25"),
    ):
        for form in ((), ("--json",)):
            command = ("planner", *words, *form)
            assert programs.run(*command, env=german).stdout == programs.run(*command).stdout
    assert import_log(programs, env=german)["results"][0]["median_seconds"] == pytest.approx(12.5e-6)
    table = run_analysis(programs, "csv", "run.h5").stdout
    assert ",1024," in table and run_analysis(programs, "csv", "run.h5", env=german).stdout == table
