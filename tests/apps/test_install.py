"""An installed tree that was moved: its versions, manual pages and completion."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import h5py
import pytest
from conftest import BIN, MPIEXEC

BENCHMARKS = ["clusterbench", "commsbench", "gemmbench", "transformerbench"]


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120, **options)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install").resolve()
    output("cmake", "--install", BIN.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "où it went")


def libraries(program, **options):
    """The version and the file of each library, by name."""
    title, *lines = output(program, "--version", **options).stdout.splitlines()
    assert re.fullmatch(rf"{program.name} \(Plumbline\) \d+\.\d+\.\d+", title)
    rows = (re.fullmatch(r"  (\S+) +([^/]*?) *(/.*)", line) for line in lines)
    return {row[1]: (row[2], Path(row[3])) for row in rows}


def linked_files(program):
    return {Path(file).resolve() for file in re.findall(r"=> (/.*) \(0x", output("ldd", program).stdout)}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_names_the_files_that_the_loader_gives_it(prefix, name):
    found = libraries(prefix / "bin" / name)
    files = {found[library][1] for library in ("MPI", "HDF5", "oneDNN", "OpenMP", "C++")}
    assert len(files) == 5
    assert files <= linked_files(BIN / name)
    assert found["HDF5"][0] == h5py.version.hdf5_version
    assert re.search(r"\d+\.\d+\.\d+", found["MPI"][0])[0] in output(MPIEXEC, "--version").stdout
    assert found["oneDNN"][1].name.startswith("libdnnl.so." + found["oneDNN"][0].rpartition(".")[0])


def test_the_version_follows_a_library_that_is_swapped_in(prefix, tmp_path):
    found = libraries(prefix / "bin/planner")
    assert not {"MPI", "oneDNN", "CUDA"} & set(found)
    other = Path(shutil.copy(found["HDF5"][1], tmp_path)).resolve()
    folders = {str(file.parent) for file in linked_files(BIN / "planner")}
    environment = {**os.environ, "LD_PRELOAD": str(other), "LD_LIBRARY_PATH": ":".join(folders)}
    assert libraries(prefix / "bin/planner", env=environment)["HDF5"][1] == other


def test_a_conda_build_keeps_its_runtime_whatever_a_module_has_set(prefix, tmp_path):
    folder = libraries(prefix / "bin/commsbench")["oneDNN"][1].parent
    if not (folder.parent / "conda-meta").is_dir():
        pytest.skip("not built from a conda prefix")
    (tmp_path / "libstdc++.so.6").write_text("too old to load")
    found = libraries(prefix / "bin/commsbench", env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)})
    assert found["C++"][1].parent == found["OpenMP"][1].parent == folder


def test_the_gpu_module_moves_with_the_programs(prefix):
    module = prefix / "lib/libplumbline_cuda.so"
    if not (BIN.parent / "lib" / module.name).exists():
        pytest.skip("built without CUDA")
    found = libraries(prefix / "bin/gemmbench")
    assert found["GPU"][1] == module
    for library in ("CUDA", "cuBLAS", "cuDNN", "NCCL"):
        version, file = found[library]
        assert file in linked_files(module)
        assert version.split(".")[0] == file.name.split(".")[2]


def test_the_version_says_why_there_is_no_gpu_module(prefix):
    result = output(
        prefix / "bin/gemmbench", "--version", env={**os.environ, "PLUMBLINE_CUDA_MODULE": "/none"}
    )
    assert "/none, is missing" in result.stderr
    assert "NCCL" not in result.stdout


def commands_of_planner(programs):
    choices = programs.refusal("planner", "zzzzzzzz").split(";")[1].split(".")[0]
    names = re.findall(r"\w+(?=,|$| or | and )", choices)
    assert {"fit", "memory", "serve", "show"} < set(names)
    return names


def test_each_command_has_a_page_with_all_of_its_help(prefix, programs):
    if not shutil.which("groff"):
        pytest.skip("no groff")
    commands = [[name] for name in [*BENCHMARKS, "planner"]]
    commands += [["planner", name] for name in commands_of_planner(programs)]
    commands += [["clusterbench", "accept"], ["clusterbench", "profile"], ["transformerbench", "--train"]]
    pages = prefix / "share/man/man1"
    titles = ["-".join(word.lstrip("-") for word in command) for command in commands]
    assert sorted(page.stem for page in pages.iterdir()) == sorted(titles)
    for command, title in zip(commands, titles, strict=True):
        page = output("groff", "-k", "-ww", "-man", "-Tutf8", "-P-cbou", "-rLL=200n", pages / f"{title}.1")
        assert page.stderr == ""
        assert re.search(rf"^NAME\n +{title} - ", page.stdout.replace("\u2010", "-"), re.MULTILINE)
        shown = " ".join(page.stdout.split())
        for paragraph in re.split(r"Usage:|\n\n|Options:|Examples:", programs.run(*command, "--help").stdout):
            assert " ".join(paragraph.split()) in shown


def completed(prefix, *words):
    script = """
        source "$1"; shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        read -r _ _ _ _ function _ < <(complete -p "${1##*/}")
        "$function" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    file = prefix / "share/bash-completion/completions" / words[0]
    return set(
        output("bash", "-c", script, "bash", file, prefix / "bin" / words[0], *words[1:]).stdout.split()
    )


def test_completion_offers_commands_options_and_choices(prefix, programs):
    assert completed(prefix, "planner", "") == set(commands_of_planner(programs))
    assert completed(prefix, "clusterbench", "a") == {"accept"}
    assert completed(prefix, "planner", "serve", "--po") == {"--port"}
    assert completed(prefix, "planner", "--po") == set()
    assert "--steps" in completed(prefix, "transformerbench", "--s")
    assert completed(prefix, "gemmbench", "--device", "c") == {"cpu", "cuda"}
    assert completed(prefix, "gemmbench", "--device", "=", "a") == {"auto"}
    # The shell then offers files.
    assert completed(prefix, "planner", "show", "") == set()


def test_an_unknown_form_of_help_is_bad_input(programs):
    assert "man, options" in programs.refusal("planner", "--help=html")
