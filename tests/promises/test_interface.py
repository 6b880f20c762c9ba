"""A script that was written against a release keeps working: additions pass, and removals fail."""

import pytest
from interface import PARTS, broken, json_facts, present_facts, read_pinned


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    return present_facts(tmp_path_factory.mktemp("script"))


@pytest.mark.parametrize("part", PARTS)
def test_all_that_is_pinned_is_still_there(present, part):
    pinned = read_pinned(part)
    assert len(pinned) > 100
    assert broken(pinned, present[part]) == [], "scripts rely on these; see docs/compatibility.md"


@pytest.mark.parametrize(
    ("answer", "lost"),
    [
        ({"plans": [{"tp": 2.0, "cost": 7, "new": ""}], "newer": {}}, []),
        ({"plans": [{"tp": "2", "cost": None}]}, ["tp:number"]),
        ({"plans": [{"tp": None, "cost": None}]}, ["tp:number"]),
        ({"plans": [{"tp": 2}]}, ["cost"]),
        ({"tp": 2, "cost": None}, ["plans:list", "cost", "tp:number"]),
    ],
)
def test_a_key_may_be_added_but_not_dropped_moved_or_retyped(answer, lost):
    pinned = set(json_facts("search", {"plans": [{"tp": 1, "cost": None}]}))
    assert [item for _, _, item in broken(pinned, set(json_facts("search", answer)))] == lost
