"""Every link, anchor and path in the manual leads somewhere, and the README lists every page."""

import re

import pytest
from support.manual import FENCE, PAGES, ROOT

_SOURCE_PATH = re.compile(r"`((?:pynvmlx|csrc|tests|benchmarks|build_tools|examples|docs)/[^`]*)`")


def prose_of(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links_in(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))


def anchors_of(page):
    """Return the anchors that GitHub makes from the headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in links_in(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    assert list(broken_links(page)) == []
    paths = _SOURCE_PATH.findall(prose_of(page))
    assert [path for path in paths if "NAME" not in path and not any(ROOT.glob(path))] == []


def test_broken_link_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `x_y` flag\n[1](#the-x_y-flag) [2](a.md#other) [3](b.md)")
    assert list(broken_links(page)) == ["a.md#other", "b.md"]


def test_readme_links_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {readme, *(ROOT / link for link in links_in(readme))} == set()


def test_pages_that_the_source_names_exist():
    sources = [*ROOT.glob("pynvmlx/**/*.py"), *ROOT.glob("csrc/**/*.h")]
    named = {
        name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))
    }
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
