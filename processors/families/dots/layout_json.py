"""dots.ocr's layout JSON to blocks. A cut, fenced or wrapped answer keeps its whole elements."""

import json
import re
from collections.abc import Iterator
from typing import Any

import jiter

from vlmserve.processors.messages import Block
from vlmserve.processors.pages import markdown, tables
from vlmserve.processors.pages.blocks import PICTURE, scaled_box
from vlmserve.protocol.tasks import Size

_ELEMENT_START = re.compile(r'\{\s*"(?:bbox|category|text)"\s*:')
_DECODER = json.JSONDecoder(strict=False)  # models write raw line breaks inside strings
# Group 1 is a backslash that JSON does not know: LaTeX that the model forgot to escape.
_ESCAPE = re.compile(r'\\\\|(\\)(?![\\"/bfnrt]|u[0-9a-fA-F]{4})')


def read(answer: str, frame: tuple[int, int], size: Size, cut: bool) -> tuple[list[Block], bool]:
    """The blocks, and whether all could be read. `frame` is the size that the model saw."""
    elements = list(_elements(answer, cut))
    blocks = [_block(element, frame, size) for element in elements if element]
    if blocks:
        return blocks, all(elements) and all(block.box for block in blocks)
    if (cut and "{" in answer) or re.fullmatch(r"[\s`\[\]]*(json)?[\s`\[\]]*", answer):
        return [], True
    return [Block("text", None, answer.strip(), markdown.inert(answer.strip()))], False


def _elements(answer: str, cut: bool) -> Iterator[dict[str, Any] | None]:
    """Each element by itself, so that a broken one (None) costs no other."""
    text = _ESCAPE.sub(lambda match: r"\\" if match[1] else match[0], answer)
    at = 0
    while start := _ELEMENT_START.search(text, at):
        try:
            element, at = _DECODER.raw_decode(text, start.start())
            yield element
        except (ValueError, RecursionError):
            at = start.end()
            last = not _ELEMENT_START.search(text, at)
            if last and (rows := _cut_table(text[start.start() :])):
                yield rows
            if not (cut and last):
                yield None


def _cut_table(fragment: str) -> dict[str, Any] | None:
    """The complete rows of a table that the answer ends in: it may be the whole page."""
    try:
        element = jiter.from_json(fragment.encode(), partial_mode="trailing-strings")
    except ValueError:
        return None
    rows, end, _ = str(element.get("text")).rpartition("</tr>")
    return element | {"text": rows + end} if element.get("category") == "Table" and end else None


def _block(element: dict[str, Any], frame: tuple[int, int], size: Size) -> Block:
    # Escapes can spell half of a surrogate pair, which cannot be sent on.
    label, text = (
        str(element.get(key) or "").encode(errors="replace").decode().strip()
        for key in ("category", "text")
    )
    label = label.lower().replace("-", "_") or "text"
    box = None
    match element.get("bbox"):
        case [*corners] if len(corners) == 4 and all(map(_is_coordinate, corners)):
            box = scaled_box(corners, frame, size)
    if label == "picture":
        return Block(label, box, "", PICTURE)
    if label == "table" and text:
        table = tables.clean(text) if "<tr" in text else tables.to_html([[tables.Cell(text)]])
        return Block(label, box, table, table)
    if label == "formula" and text:
        latex = re.sub(r"^(?:\$\$|\\\[)(.*)(?:\$\$|\\\])$", r"\1", text, flags=re.DOTALL).strip()
        if not re.search(r"(?<!\\)\$", latex):  # else it is text with inline formulas
            return Block(label, box, latex, markdown.formula_block(latex))
    written = markdown.inert(text)
    if text and label in ("title", "section_header") and not text.startswith("#"):
        written = markdown.heading(written, 1 if label == "title" else 2)
    return Block(label, box, text, written)


def _is_coordinate(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e9
