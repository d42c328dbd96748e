"""Markdown in which a page's text stays text: no live HTML, link or image."""

import re

from markdown_it import MarkdownIt

_PARSER = MarkdownIt("commonmark").enable("table")
_LIVE = {"html_block", "html_inline", "image", "link_open"}
_CODE = r"^```[^`\n]*\n.*?^```$|`[^`\n]+`"
_MATH = r"\$\$.+?\$\$|\$[^\s$][^$\n]*(?<=\S)\$(?!\d)"
_SPANS = re.compile(f"(?P<code>{_CODE})|(?P<math>{_MATH})", re.DOTALL | re.MULTILINE)
_TAG_START = re.compile(r"<(?=[A-Za-z/!?]|[^\s<>]+@)")
_LINK_TARGET = re.compile(r"\](?=\()")
_LINK_DEFINITION = re.compile(r"^([\s>*+\-\d.)]*\[[^\]]*\]):", re.MULTILINE)


def inert(text: str) -> str:
    """Markdown with its tags and links turned to text. Code and LaTeX keep their meaning."""
    if "<" not in text and "]" not in text:
        return text
    parts, start = [], 0
    for span in _SPANS.finditer(text):
        parts += [_prose(text[start : span.start()]), span["code"] or _latex(span["math"])]
        start = span.end()
    careful = "".join(parts) + _prose(text[start:])
    # Our idea of where code ends may not be a renderer's, so ask one.
    return re.sub(r"[<\[]", lambda c: f"&#{ord(c[0])};", text) if _is_live(careful) else careful


def from_plain(text: str) -> str:
    """Plain text, which must not turn into a heading, quote, fence or entity."""
    text = re.sub(r"&(?=#?\w+;)", "&amp;", text)
    return inert(re.sub(r"^( *)(?=#+\s|>|```|~~~)", r"\1\\", text, flags=re.MULTILINE))


def heading(markdown: str, level: int) -> str:
    return f"{'#' * min(level, 6)} {' '.join(markdown.split())}"


def code_block(code: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}{language}\n{code}\n{fence}"


def formula_block(latex: str) -> str:
    return inert(f"$$\n{latex}\n$$")


def _prose(text: str) -> str:
    text = _LINK_TARGET.sub(r"]\\", _TAG_START.sub("&lt;", text))
    return _LINK_DEFINITION.sub(r"\1\\:", text)


def _latex(text: str) -> str:
    # A space means nothing to LaTeX, and disarms the text for renderers that have no maths.
    return _LINK_TARGET.sub("] ", _TAG_START.sub("< ", text))


def _is_live(markdown: str) -> bool:
    found: dict[str, object] = {}
    tokens = _PARSER.parse(markdown, found)
    inline = [child for token in tokens for child in token.children or ()]
    return "references" in found or any(token.type in _LIVE for token in tokens + inline)
