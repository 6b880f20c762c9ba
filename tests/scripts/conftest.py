"""A copy of the scripts on a pretend machine, whose PATH holds only basic tools and stand-ins."""

import shutil
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
BASIC_TOOLS = "awk bash cat cp dirname find grep ln mkdir nproc readlink realpath rm sed sort xargs"


class Machine:
    def __init__(self, folder):
        self.root = folder / "a checkout"
        self.elsewhere = folder / "some folder"
        self.tools = folder / "tools"
        self.log = folder / "calls"
        for name in ("scripts", ".ci"):
            shutil.copytree(PROJECT / name, self.root / name, ignore=shutil.ignore_patterns("gpu?check"))
        shutil.copy(PROJECT / "environment.yml", self.root)
        self.elsewhere.mkdir()
        self.tools.mkdir()
        for tool in BASIC_TOOLS.split():
            (self.tools / tool).symlink_to(shutil.which(tool))
        for tool in ("apt-get", "cmake", "ctest", "clang-format-19", "shellcheck", "eslint"):
            self.stand_in(tool)
        self.set_mpirun()
        self.stand_in(self.root / "build/bin/planner")
        self.stand_in(self.root / "scripts/tidy-changed")
        self.stand_in("apt-cache", "echo '  Candidate: 1.0'")
        # `python3 -m venv --clear FOLDER` makes an environment with a stand-in for its Python.
        self.stand_in("python3", 'mkdir -p "$4/bin" && cp "${0%/*}/python" "$4/bin"')
        self.stand_in("python")
        # The eighth argument of its pip is the folder to fill.
        self.stand_in("test-python", 'mkdir -p "$8"')
        self.set_user(0)
        self.set_missing()
        self.set_cpus(cores=2)

    def stand_in(self, name, body=""):
        """Writes a program that logs its name and arguments, separated by |, and then runs `body`."""
        program = self.tools / name
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f'#!/bin/sh\n(IFS="|"; echo "${{0##*/}}|$*" >> "{self.log}")\n{body}\n')
        program.chmod(0o755)

    def set_mpirun(self, body="", version="mpirun (Open MPI) 5.0.1"):
        self.stand_in("mpirun", f"[ $1 != --version ] || {{ echo '{version}'; exit; }}\n{body}")

    def set_user(self, number):
        self.stand_in("id", f"echo {number}")

    def set_missing(self, unknown="none", removed="none"):
        states = f"{unknown}) exit 1;; {removed}) echo config-files;; *) echo installed;;"
        self.stand_in("dpkg-query", f"case $3 in {states} esac")

    def set_cpus(self, cores, threads=1, allowed=None):
        count = cores * threads
        rows = "\n".join(f"{cpu},{cpu % cores},0" for cpu in range(count))
        self.stand_in("lscpu", f"echo '# CPU,Core,Socket\n{rows}'")
        self.stand_in("taskset", f"echo current affinity list: {allowed or f'0-{count - 1}'}")

    def run(self, script, *arguments, **environment):
        self.log.write_text("")
        return subprocess.run(
            [self.root / script, *arguments],
            cwd=self.elsewhere,
            env={"PATH": str(self.tools), "PLUMBLINE_TEST_PYTHON": "test-python", **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def calls(self, tool):
        """The arguments of each call of a stand-in during the last run."""
        lines = (line.split("|") for line in self.log.read_text().splitlines())
        return [words[1:] for words in lines if words[0] == tool]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path.resolve())
