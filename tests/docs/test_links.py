"""Every link, anchor and path in the manual leads somewhere."""

import re
from collections import Counter

import pytest
from apps.conftest import PROJECT
from pages import PAGES, name_of, prose, spans, table_rows

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    """As GitHub makes them from headings."""
    counts = Counter(
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    )
    return {f"{name}-{repeat}" if repeat else name for name in counts for repeat in range(counts[name])}


def links(page):
    text = re.sub(r"`[^`]+`", "code", prose(page))
    for target in re.findall(r"\]\(([^)\s]+)\)", text) + re.findall(r'src="([^"]+)"', text):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


@each_page
def test_links_and_anchors_exist(page):
    dead = [
        f"{name_of(file)}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert dead == []


@each_page
def test_paths_in_the_project_exist(page):
    words = {word for span in spans(prose(page)) for word in span.split()}
    paths = [
        word for word in words if re.fullmatch(r"(src|tests|scripts|benchmarks|cmake|docs)/[\w./-]+", word)
    ]
    assert [path for path in paths if not (PROJECT / path).exists()] == []


@each_page
def test_every_row_has_its_tables_columns(page):
    assert [row for heading, row in table_rows(page) if len(row) != len(heading)] == []


def test_the_readme_leads_to_every_page_and_every_picture_is_shown():
    assert set(PAGES[1:]) - {file for file, _ in links(PAGES[0])} == set()
    assert (
        set((PROJECT / "docs").glob("*.png")) - {file for page in PAGES for file, _ in links(page)} == set()
    )


def test_pages_that_the_source_names_exist():
    files = [
        file for folder in ("src", "scripts", "analysis/plumbline") for file in (PROJECT / folder).rglob("*")
    ]
    texts = (file.read_text(errors="replace") for file in files if file.is_file() and file.suffix != ".pyc")
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert len(named) > 5
    assert [name for name in named if not (PROJECT / name).exists()] == []
