import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize(("version", "refused"), [("8.5.0", True), ("10.3.0", True), ("11.4.1", False)])
def test_an_old_gcc_is_refused_before_anything_is_built(version, refused, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(trial NONE)\nset(CMAKE_CXX_COMPILER_ID GNU)\n"
        f"set(CMAKE_CXX_COMPILER_VERSION {version})\n"
        f'include("{Path(__file__).parents[2]}/cmake/compiler.cmake")\n'
    )
    command = ["cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "build"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode != 0) == refused, result.stderr
    assert (f"GCC {version}, and Plumbline needs 11" in " ".join(result.stderr.split())) == refused
