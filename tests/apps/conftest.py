"""Runs the built programs as a user would, in an empty folder. CTest sets the environment."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("PLUMBLINE_BIN", PROJECT / "build" / "bin"))
MPIEXEC = os.environ.get("PLUMBLINE_MPIEXEC") or shutil.which("mpirun")

TINY_GPT2 = {
    "model_type": "gpt2",
    "n_layer": 2,
    "n_embd": 64,
    "n_head": 4,
    "n_positions": 32,
    "vocab_size": 200,
}


class Programs:
    def __init__(self, folder):
        self.folder = folder

    def command(self, program, *words, ranks=None):
        launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
        return [*launcher, str(BIN / program), *map(str, words)]

    def unlike_command(self, program, words, second_words):
        """Two ranks with their own options. Debian 13's mpirun crashes on `A : B`, so a shell chooses."""
        first, second = (shlex.join(self.command(program, *own)) for own in (words, second_words))
        script = f'[ "${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}" = 0 ] && exec {first} || exec {second}'
        return [MPIEXEC, "-n", "2", "sh", "-c", script]

    def start(self, program, *words, ranks=None, second_rank=None, **options):
        if second_rank is None:
            command = self.command(program, *words, ranks=ranks)
        else:
            command = self.unlike_command(program, words, second_rank)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, text=True, **pipes, **options)

    def run(self, program, *words, ranks=None, status=0, **options):
        """Waits for the program, and checks its exit status."""
        with self.start(program, *words, ranks=ranks, **options) as process:
            try:
                out, err = process.communicate(timeout=240)
            except subprocess.TimeoutExpired:
                process.terminate()
                raise
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def json(self, program, *words, **options):
        return json.loads(self.run(program, *words, "--json", **options).stdout)

    def refusal(self, program, *words, status=2, **options):
        """The one error message of a command that must fail."""
        result = self.run(program, *words, status=status, **options)
        messages = [line for line in result.stderr.splitlines() if ": error: " in line]
        assert len(messages) == 1, result.stderr
        return messages[0]

    def write_config(self, name="tiny.json", **settings):
        (self.folder / name).write_text(json.dumps(settings or TINY_GPT2))
        return name


@pytest.fixture
def programs(tmp_path):
    return Programs(tmp_path)


@pytest.fixture
def reference_data():
    """The optional folder of real inputs beside the checkout."""
    folder = PROJECT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no reference data")
    return folder
