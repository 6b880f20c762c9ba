import json
import os
import subprocess
import sys
from pathlib import Path


def test_only_a_pass_on_unchanged_inputs_is_remembered(machine, tmp_path):
    root = machine.root
    (root / "build-develop").mkdir(exist_ok=True)
    entry = {"directory": str(root), "command": "c++ -o a.o -c a.cpp", "file": str(root / "a.cpp")}
    (root / "build-develop/compile_commands.json").write_text(json.dumps([entry]))
    for name, text in {".clang-tidy": "", "a.cpp": '#include "a.hpp"\n', "a.hpp": "// good\n"}.items():
        (root / name).write_text(text)
    machine.stand_in("clang-tidy-19", "[ $1 = --version ] || grep -q good a.hpp")
    environment = {"PATH": f"{machine.tools}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path)}

    def status_and_checks():
        machine.log.write_text("")
        script = Path(__file__).parents[2] / "scripts/tidy-changed"
        status = subprocess.run([sys.executable, script, "a.cpp"], cwd=root, env=environment).returncode
        return status, len(machine.calls("clang-tidy-19")) - 1

    assert [status_and_checks(), status_and_checks()] == [(0, 1), (0, 0)]
    (root / ".clang-tidy").write_text("Checks: '*'")
    assert status_and_checks() == (0, 1)
    (root / "a.hpp").write_text("// bad\n")
    assert [status_and_checks(), status_and_checks()] == [(1, 1), (1, 1)]
