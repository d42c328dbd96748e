"""Markdown as HTML that is safe to put in a page: structure and MathML, and nothing that acts."""

import html
import re
from collections.abc import Mapping
from xml.etree import ElementTree

import nh3
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

_MATHML = "math|merror|mfrac|mi|mn|mo|mover|mpadded|mphantom|mroot|mrow|mspace|msqrt|mstyle|msub"
_MATHML += "|msubsup|msup|mtable|mtd|mtext|mtr|munder|munderover"
_CLEANER = nh3.Cleaner(
    tags=(nh3.ALLOWED_TAGS - {"a", "area", "map"}) | {"tfoot", *_MATHML.split("|")},
    attributes={
        "*": {"colspan", "rowspan", "start", "display", "mathvariant", "stretchy", "linethickness"},
        "img": {"alt"},  # the picture's id; with no source, nothing is fetched
    },
)
_DEFINES_MACRO = re.compile(r"\\(?:def|(?:re)?new|Declare)")  # can expand without bound


def to_html(markdown: str) -> str:
    return _CLEANER.clean(_PARSER.render(markdown))


def _formula(latex: str, options: Mapping[str, bool]) -> str:
    """MathML, or the source where that cannot be made."""
    source = f"<code>{html.escape(latex)}</code>"
    if _DEFINES_MACRO.search(latex):
        return source
    try:
        root = convert_to_element(latex, display="block" if options["display_mode"] else "inline")
    except Exception:  # its errors share no base class
        return source
    for element in root.iter():
        element.text = html.unescape(element.text or "")
    return ElementTree.tostring(root, encoding="unicode")


_PARSER = MarkdownIt("commonmark").enable("table")
_PARSER.use(
    dollarmath_plugin, allow_labels=False, allow_space=False, allow_digits=False, renderer=_formula
)
