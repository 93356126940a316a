import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import cadence_app
from cadence_app import admin, process, testing
from cadence_app.core import conf
from cadence_app.management.commands.cadence import SUBCOMMANDS
from tests import markdown

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def broken_links(page):
    broken = []
    for link in markdown.links(page):
        address = urlsplit(link)
        if address.scheme:
            continue
        target = page.parent / unquote(address.path) if address.path else page
        anchor = unquote(address.fragment)
        if not target.exists() or (anchor and anchor not in markdown.anchors(target)):
            broken.append(link)
    return broken


def in_reference(anchor):
    """The first word of each piece of code in that section."""
    section = markdown.section(ROOT / "docs/reference.md", anchor)
    return {token.content.split()[0] for token in section if token.type == "code_inline"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_picture_or_anchor_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[1](#a-b) [2](page.md#c) [3](gone.md) ![4](gone.png)\n```\n# c\n```")

    assert broken_links(page) == ["page.md#c", "gone.md", "gone.png"]


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in markdown.links(ROOT / "README.md")}

    assert set(ROOT.glob("docs/*.md")) - linked == set()


@pytest.mark.parametrize("module", [cadence_app, admin, process, testing], ids=lambda m: m.__name__)
def test_the_reference_has_every_public_name(module):
    assert set(module.__all__) - in_reference("names") == set()


def test_the_reference_has_every_setting():
    assert set(conf.RULES) - in_reference("settings") == set()


def test_the_reference_has_every_command():
    assert set(SUBCOMMANDS) - in_reference("commands") == set()


def test_the_reference_has_the_checks_that_the_code_has():
    source = "".join(path.read_text() for path in ROOT.glob("cadence_app/**/*.py"))
    listed = {code for code in in_reference("system-checks") if code.startswith("cadence.")}

    assert listed == set(re.findall(r'"(cadence\.[EW]\d+)"', source))
