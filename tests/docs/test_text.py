"""Everything that the manual points to exists, and all its code is well formed, even where running it needs a GPU."""

import ast
import importlib
import subprocess

import pytest

from tests.docs.pages import MANUAL, PAGES, ROOT, anchors, blocks, commands, inline_code, links
from trtwave.cli.main import COMMANDS, main

FOLDERS = tuple(f"{name}/" for name in ("docs", "examples", "plugins", "tests", "tools", "trtwave"))


def exists(page, link):
    name, _, anchor = link.partition("#")
    target = (ROOT / page).parent / name if name else ROOT / page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if "://" not in link and not exists(page, link)] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_path_in_the_repository_exists(page):
    texts = inline_code(page) + [code for _, language, code in blocks(page) if language == "sh"]
    paths = {word for text in texts for word in text.split() if word.startswith(FOLDERS)}
    assert [path for path in paths if not any(ROOT.glob(path.rstrip("/")))] == []


def test_the_readmes_list_every_page_and_every_example():
    assert set(MANUAL) <= set(links("README.md"))
    examples = {path.name for path in ROOT.glob("examples/*") if path.suffix in (".py", ".sh")}
    assert examples <= set(links("examples/README.md"))


@pytest.mark.parametrize("page", PAGES)
def test_the_code_parses_and_trtwave_accepts_its_commands(page, monkeypatch):
    for name in COMMANDS:
        monkeypatch.setattr(importlib.import_module(f"trtwave.cli.{name}"), "run", lambda args: 0)
    for _, language, code in blocks(page):
        assert language, f"This block names no language, so it cannot be checked: {code}"
        if language == "python":
            ast.parse(code)
        elif language == "sh":
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)
            assert [words for words in commands(code) if main(words) != 0] == []
