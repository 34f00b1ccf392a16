"""What the docs point to exists, and so does every page that the code points to."""

import re

import pytest

from plugins.plugin_utils._inputs.specs import OPTIONS
from tests.support.playbook import ROOT

PAGES = sorted(path for pattern in ("*.md", "docs/*.md", "roles/*/README.md") for path in ROOT.glob(pattern))


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub and GitLab name headings, and those that a page names itself."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    named = re.findall(r'<a id="([^"]+)"', prose(page))
    return {*named, *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


def links(page):
    """The file and the anchor of each link that stays in the checkout."""
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [f"{path.name}#{anchor}" for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links(ROOT / "README.md")}
    assert [page.name for page in ROOT.glob("docs/*.md") if page not in linked] == []


def test_every_page_that_the_code_names_exists():
    folders = ("benchmarks", "changelogs", "files", "inventory", "lab", "molecule", "plugins", "roles", "scripts")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix != ".pyc"]
    texts = [path.read_text(errors="replace") for path in files if path.is_file()]
    named = {page for text in texts for page in re.findall(r"(?<![\w/])docs/[a-z-]+\.md", text)}
    assert "docs/containers.md" in named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_setting_that_a_page_assigns_exists():
    assigned = {name for page in PAGES for name in re.findall(r"\b(bi100_[a-z_]+)(?:=|: )", page.read_text())}
    assert "bi100_min_serving" in assigned
    assert assigned - set(OPTIONS) == set()
