"""Links lead somewhere, and no block of code goes unchecked."""

import ast
import json
import posixpath
import re
from itertools import pairwise
from urllib.parse import unquote

import pytest
import yaml

from tests import manual
from tests.project import ROOT


def anchors(page):
    """As GitHub makes them."""
    found = []
    for opening, heading in pairwise(manual.tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    return {name + f"-{count}" * bool(count) for name in found for count in range(found.count(name))}


def links(page):
    """Each local one's file, from the top of the repository, and its anchor."""
    for token in manual.inline(page, "link_open", "image"):
        if not re.match(r"https?://", address := unquote(token.attrs.get("href") or token.attrs["src"])):
            path, _, anchor = address.partition("#")
            yield posixpath.normpath(posixpath.join(page, "..", path)) if path else page, anchor


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_link_and_every_path_in_this_repository_leads_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not (ROOT / path).exists() or (anchor and anchor not in anchors(path))
    ]
    spans = (token.content for token in manual.inline(page, "code_inline"))
    paths = [each for each in spans if re.fullmatch(r"(buildsys|toolchains|tests|benchmarks|docs)/[a-z\d_./-]*", each)]
    assert broken + [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    assert set(manual.PAGES[1:]) - {path for path, _ in links("README.md")} == set()


def output(text):
    assert not re.search(r"^(\$ |(\./)?doit |modelmake )", text, re.M), "commands belong in an sh block"


PARSERS = {"python": ast.parse, "json": json.loads, "yaml": yaml.safe_load, "text": output}


@pytest.mark.parametrize("block", [each for each in manual.blocks() if each.language not in ("toml", "sh")], ids=str)
def test_every_other_block_is_in_a_language_that_is_checked(block):
    assert block.language in PARSERS, f"fence it as one of: toml, sh, {', '.join(PARSERS)}"
    PARSERS[block.language](block.text)


def test_every_recipe_here_is_on_the_page_of_known_good_ones_and_its_tests_exist():
    shown = {block.file for block in manual.blocks("toml") if block.page == "docs/known-good.md"}
    assert shown == {f"recipes/{path.name}" for path in (ROOT / "recipes").glob("*.toml")}
    tests = re.findall(r"`(test_\w+\.py)`", (ROOT / "docs/known-good.md").read_text())
    assert tests and [name for name in tests if not any((ROOT / "tests").rglob(name))] == []
