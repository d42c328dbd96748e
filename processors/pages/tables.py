"""HTML tables in which only the structure is markup."""

import html
import re
from collections.abc import Iterable
from html.parser import HTMLParser
from typing import NamedTuple

from vlmserve.processors.pages import markdown

_NAMES = "table|caption|thead|tbody|tfoot|tr|td|th|b|i|u|em|strong|sub|sup|br"
_TAG = re.compile(rf"<(/?)({_NAMES})((?:\s+[\w-]+=[^<>]*)?)\s*/?>", re.IGNORECASE)
_SPAN = re.compile(r"""\b(rowspan|colspan)=["']?(\d{1,3})\b""", re.IGNORECASE)


class Cell(NamedTuple):
    text: str
    header: bool = False
    rows: int = 1
    columns: int = 1


def to_html(rows: Iterable[Iterable[Cell]]) -> str:
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return f"<table>{body}</table>"


def clean(table: str) -> str:
    """A model's table with its structure kept, and all else that looks like a tag as text."""
    parts, at = [], 0
    for tag in _TAG.finditer(table):
        spans = "".join(f' {name.lower()}="{n}"' for name, n in _SPAN.findall(tag[3]))
        text = html.unescape(table[at : tag.start()]).strip("\r\n")
        parts += [_escape(text), f"<{tag[1]}{tag[2].lower()}{spans}>"]
        at = tag.end()
    cleaned = ("".join(parts) + _escape(html.unescape(table[at:]))).strip()
    # Text before the table would be read as Markdown, and an open one would swallow the page.
    return f"<table>{re.sub('</?table>', '', cleaned)}</table>"


def plain_text(table: str) -> str:
    """The table as lines, with a tab between cells."""
    return "\n".join("\t".join(row) for row in _Grid(table).rows)


def to_markdown(table: str) -> str:
    """A pipe table, which has no spans: a merged cell's text stands in its first place."""
    rows = [[markdown.from_plain(c).replace("|", "\\|") for c in row] for row in _Grid(table).rows]
    width = max(map(len, rows), default=0)
    rows.insert(1, ["---"] * width)
    lines = (f"| {' | '.join(row + [''] * (width - len(row)))} |" for row in rows)
    return markdown.inert("\n".join(lines)) if width else ""


def _cell(cell: Cell) -> str:
    tag = "th" if cell.header else "td"
    spans = {"rowspan": cell.rows, "colspan": cell.columns}
    attributes = "".join(f' {name}="{span}"' for name, span in spans.items() if span > 1)
    return f"<{tag}{attributes}>{_escape(cell.text)}</{tag}>"


def _escape(text: str) -> str:
    # After a blank line, a Markdown renderer would read the rest of the table as Markdown.
    return "<br>".join(html.escape(text, quote=False).splitlines())


class _Grid(HTMLParser):
    """One of our tables' texts by row and column, with spans spread out as empty cells."""

    def __init__(self, table: str) -> None:
        super().__init__()
        self.cells: list[dict[int, str]] = []
        self.covered: dict[int, int] = {}  # by column, the first row that no span covers
        self.column: int | None = None
        self.feed(table)
        self.rows = [
            [" ".join(row.get(n, "").split()) for n in range(max(row) + 1)]
            for row in self.cells
            if row
        ]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("tr", "caption") or not self.cells:
            self.cells.append({})
            self.column = None
        if tag in ("td", "th", "caption"):
            spans = {name: int(value or 1) for name, value in attrs}
            row = len(self.cells) - 1
            self.column = max(self.cells[-1], default=-1) + 1
            while self.covered.get(self.column, 0) > row:
                self.column += 1
            for column in range(self.column, self.column + max(1, spans.get("colspan", 1))):
                self.cells[-1][column] = ""
                self.covered[column] = row + spans.get("rowspan", 1)
        elif tag == "br":
            self.handle_data(" ")

    def handle_data(self, data: str) -> None:
        if self.column is not None:
            self.cells[-1][self.column] += data
