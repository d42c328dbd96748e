import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from vlmserve.processors.pages import markdown, tables


@pytest.mark.parametrize(
    "text",
    [
        "R&D",
        "a < b",
        "snake_case",
        "see [3] and a[i]",
        "`List<int>`",
        "```\nx[i](<y>)\n```",
        "$a_i \\le 2$",
    ],
)
def test_ordinary_text_is_untouched(text):
    assert markdown.inert(text) == text


def test_latex_keeps_its_meaning():
    assert markdown.inert("if $a<b$ then <b>") == "if $a< b$ then &lt;b>"


PIECES = [
    "<script>",
    "<img src=x>",
    "![a]",
    "[a]",
    "(x.png)",
    ": x",
    "<a@b.c>",
    "`",
    "```",
    "$",
    "\\",
    "\n",
    " ",
    "|",
    "-",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example("\\`<script>`")
@example("![a](x.png)")
def test_nothing_on_a_page_comes_alive(text):
    table = tables.to_html([[tables.Cell(text)]])
    for written in (
        markdown.inert(text),
        markdown.from_plain(text),
        markdown.code_block(text),
        table,
    ):
        assert not re.search("<(script|img|a )", MarkdownIt("commonmark").render(written))
