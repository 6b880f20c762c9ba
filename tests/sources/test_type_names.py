"""Two types of one name share their constructors and destructors at link time, and no compiler sees both."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
# clang-format puts both at the start of a line, and nested types further in.
OPENED = re.compile(r"namespace ([\w:]*) ?\{$")
DEFINED = re.compile(r"(?:struct|class|enum class) (\w+)(?: final)?(?: :[^;]*)? \{")


def linked_types(text):
    namespaces = []
    for line in text.splitlines():
        if opened := OPENED.match(line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (defined := DEFINED.match(line)) and all(namespaces):
            yield "::".join([*namespaces, defined[1]])


def test_private_nested_and_declared_types_are_passed_over():
    text = (
        "namespace a::b {\nclass Later;\nnamespace {\nstruct Own {};\n}  // namespace\n"
        "class Seen : public Base {\n  struct Inner {};\n};\n}  // namespace a::b\n"
    )
    assert list(linked_types(text)) == ["a::b::Seen"]


def test_no_type_is_defined_twice():
    files_of = defaultdict(list)
    for file in [*ROOT.glob("src/**/*.?pp"), *ROOT.glob("tests/**/*.?pp")]:
        for name in linked_types(file.read_text(encoding="utf-8")):
            files_of[name].append(str(file.relative_to(ROOT)))
    assert len(files_of) > 100
    assert {name: files for name, files in files_of.items() if len(files) > 1} == {}
