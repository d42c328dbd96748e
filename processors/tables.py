"""HTML tables in which only the structure is markup."""

import html
import re
from collections.abc import Iterable
from typing import NamedTuple


class Cell(NamedTuple):
    text: str
    header: bool = False
    rows: int = 1
    columns: int = 1


def to_html(rows: Iterable[Iterable[Cell]]) -> str:
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return f"<table>{body}</table>"


def plain_text(table: str) -> str:
    """One of our tables as lines, with a tab between cells."""
    rows = re.findall(r"<tr>(.*?)</tr>", table)
    cells = (re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in rows)
    return "\n".join(html.unescape("\t".join(row).replace("<br>", " ")) for row in cells)


def _cell(cell: Cell) -> str:
    tag = "th" if cell.header else "td"
    spans = {"rowspan": cell.rows, "colspan": cell.columns}
    attributes = "".join(f' {name}="{span}"' for name, span in spans.items() if span > 1)
    # After a blank line, a Markdown renderer would read the rest of the table as Markdown.
    text = "<br>".join(html.escape(cell.text, quote=False).splitlines())
    return f"<{tag}{attributes}>{text}</{tag}>"
