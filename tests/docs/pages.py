"""Reads the manual: each page's links, anchors and code, and the `trtwave` commands in that code."""

import re
import shlex
from itertools import pairwise, takewhile
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MANUAL = sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))
PAGES = ["README.md", "CHANGELOG.md", "examples/README.md", *MANUAL]


def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def _spans(page):
    return [span for token in _tokens(page) for span in token.children or ()]


def _anchor(heading):
    """GitHub's rule."""
    return re.sub(r"[^\w\- ]", "", "".join(span.content for span in heading.children).lower()).replace(" ", "-")


def anchors(page):
    return [_anchor(text) for start, text in pairwise(_tokens(page)) if start.type == "heading_open"]


def links(page):
    return [target for span in _spans(page) if (target := span.attrs.get("href") or span.attrs.get("src"))]


def inline_code(page):
    return [span.content for span in _spans(page) if span.type == "code_inline"]


def blocks(page):
    """The anchor of the heading above each block of code, its language, and its text."""
    for before, token in pairwise(_tokens(page)):
        if before.type == "heading_open":
            anchor = _anchor(token)
        elif token.type == "fence":
            lines = token.content.splitlines()
            typed = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
            yield (anchor, "sh", "\n".join(typed)) if token.info == "console" else (anchor, token.info, token.content)


def commands(script):
    """The arguments of each `trtwave` in a shell script, up to any pipe or redirection."""
    for line in re.sub(r"<\(.*?\)", "pipe", script.replace("\\\n", " ")).splitlines():
        words = shlex.split(line, comments=True)
        if "trtwave" in words:
            yield list(takewhile(lambda word: word not in ("|", ">", "&&"), words[words.index("trtwave") + 1 :]))
