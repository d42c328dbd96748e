"""DocTags to blocks. docling-core reads each element; one bad element costs only itself."""

import re
from collections.abc import Iterator
from dataclasses import replace

from docling_core.types import doc
from docling_core.types.doc.document import DocTagsDocument, DocTagsPage
from PIL import Image

from vlmserve.processors.messages import Block
from vlmserve.processors.pages import markdown, tables
from vlmserve.processors.pages.blocks import PICTURE, scaled_box
from vlmserve.protocol.tasks import Box, Size

_FLOATS = "otsl|picture|chart"
_NOTES = "caption|footnote"  # stand alone, or inside a float
_AS_TEXT = "list_item|paragraph|references?|handwritten_text|document_index"
_TEXTS = (
    "text|title|section_header_level_[1-6]|page_header|page_footer|formula|code"
    f"|checkbox_selected|checkbox_unselected|key_value_region|{_AS_TEXT}"
)
_GROUPS = "doctag|ordered_list|unordered_list|group|inline|form|page_break"
_CELLS = "fcel|ecel|lcel|ucel|xcel|ched|rhed|srow"
_PARTS = f"{_FLOATS}|{_TEXTS}|{_GROUPS}"
# An element ends at its closing tag or, if the model forgot that, where the next one starts.
_ELEMENT = re.compile(
    rf"<(?P<float>{_FLOATS})>(?:(?!</?(?:{_PARTS})>).)*(?P<float_end></(?P=float)>)?"
    rf"|<(?P<text>{_TEXTS}|{_NOTES})>(?:(?!</?(?:{_PARTS}|{_NOTES})>).)*(?P<end></(?P=text)>)?"
    rf"|</?(?P<group>{_PARTS}|{_NOTES})>"
    rf"|(?:(?!</?(?:{_PARTS}|{_NOTES})>).)+",
    re.DOTALL,
)
# docling-core deletes whatever looks like a tag, such as the <int> of vector<int>.
_PRINTED = re.compile(
    rf"<(?!/?(?:{_PARTS}|{_NOTES}|{_CELLS}|nl|smiles|(?:loc|key|value|link)_\d{{1,4}})>|_[^<>]+_>)"
)
_PICTURE_KIND = re.compile(rf"^((?:<loc_\d+>)*+)<(?!{_NOTES}|{_CELLS})\w+>")
_HIDDEN = "\ufdd0"  # a noncharacter, standing in for a printed "<"
_ONE_PIXEL = Image.new("L", (1, 1))


def read(doctags: str, size: Size, cut: bool) -> tuple[list[Block], bool]:
    """The blocks in reading order, and whether all could be read."""
    page = re.sub(r"^.*?<doctag>|</doctag>.*", "", doctags, flags=re.DOTALL)
    blocks: list[Block] = []
    understood, number = True, 0
    for match in _ELEMENT.finditer(page):
        if match["group"]:
            number = int(match[0] == "<ordered_list>")
            continue
        tag, element = match["float"] or match["text"], match[0]
        closed = match["float_end"] or match["end"]
        if cut and not closed and match.end() == len(page):
            if tag != "otsl" or "<nl>" not in element:
                break
            element = element[: element.rindex("<nl>")] + "<nl>"  # keep the complete rows
        content = element.removeprefix(f"<{tag}>").removesuffix(f"</{tag}>")
        try:
            found = _element(tag, content, size)
        except (ValueError, IndexError):
            found = _element("text", re.sub(f"<({_CELLS}|nl)>", " ", content), size)
            understood = False
        if tag == "list_item":
            found = [_list_item(block, number) for block in found]
            number += bool(number)
        blocks += found
    return blocks, understood


def _element(tag: str | None, content: str, size: Size) -> list[Block]:
    if tag in (None, "document_index") and re.search(f"<({_CELLS})>", content):
        tag = "otsl"
    elif tag is None or re.fullmatch(_AS_TEXT, tag):
        tag = "text"
    if not content.strip():
        return []
    if tag in ("picture", "chart"):
        content = _PICTURE_KIND.sub(r"\1", content)
    content = _PRINTED.sub(_HIDDEN, content)
    # An empty text cell would take the next tag for its text.
    content = re.sub(r"<(fcel|ched|rhed|srow)>(?=\s*(<|$))", "<ecel>", content)
    # Without an image, forms lose their boxes; with one, pictures are cropped for nothing.
    image = _ONE_PIXEL if tag == "key_value_region" else None
    page = DocTagsPage(tokens=f"<{tag}>{content}</{tag}>", image=image)
    document = doc.DoclingDocument.load_from_doctags(DocTagsDocument(pages=[page]))
    items = [*document.pictures, *document.tables, *document.key_value_items, *document.texts]
    blocks = [block for item in items for block in _blocks(item, content, size)]
    if tag != "key_value_region" and all(block.box for block in blocks):
        blocks.sort(key=lambda block: (block.box or (0, 0))[1])  # a caption above goes first
    return blocks


def _blocks(item: doc.DocItem, content: str, size: Size) -> Iterator[Block]:
    box = _box(item.prov[0].bbox.as_tuple(), size) if item.prov else None
    if isinstance(item, doc.TableItem):
        if table := _table(item.data, content):
            yield Block("table", box, table, table)
    elif isinstance(item, doc.PictureItem):
        yield Block("picture", box, "", PICTURE)
        chart = item.meta and item.meta.tabular_chart
        if chart and (table := _table(chart.chart_data, content)):
            yield Block("table", box, table, table)
    elif isinstance(item, doc.KeyValueItem):
        for cell in item.graph.cells:
            box = _box(cell.prov.bbox.as_tuple(), size) if cell.prov else None
            text = _printed(cell.text)
            yield Block("text", box, text, markdown.from_plain(text))
    elif isinstance(item, doc.TextItem) and (item.text or item.label.startswith("checkbox")):
        text = _printed(item.text)
        yield Block(item.label.value, box, text, _markdown(item, text))


def _markdown(item: doc.TextItem, text: str) -> str:
    if isinstance(item, doc.CodeItem):
        known = item.code_language != doc.CodeLanguageLabel.UNKNOWN
        return markdown.code_block(text, item.code_language.value.lower() if known else "")
    if item.label.value == "formula":
        return markdown.formula_block(text)
    if isinstance(item, doc.SectionHeaderItem):
        return markdown.heading(markdown.from_plain(text), item.level + 1)
    if item.label.value == "title":
        return markdown.heading(markdown.from_plain(text), 1)
    mark = {"checkbox_selected": "- [x] ", "checkbox_unselected": "- [ ] "}.get(item.label, "")
    return mark + markdown.from_plain(text)


def _list_item(block: Block, number: int) -> Block:
    line = re.sub(r"^[-*·•▪◦]\s+", "", " ".join(block.text.split()))
    printed_number = re.match(r"\d+[.)]\s", line)
    marker = "" if printed_number else f"{number}. " if number else "- "
    return replace(block, label="list_item", markdown=marker + markdown.from_plain(line))


def _table(data: doc.TableData, content: str) -> str:
    rows: list[list[tables.Cell]] = [[] for _ in range(data.num_rows)]
    # docling-core does not say which cells are headers, but it keeps their order.
    kinds = re.findall("<(fcel|ecel|ched|rhed|srow)>", content)
    for cell, kind in zip(data.table_cells, kinds, strict=True):
        rows[cell.start_row_offset_idx].append(
            tables.Cell(_printed(cell.text), kind in ("ched", "rhed"), cell.row_span, cell.col_span)
        )
    return tables.to_html(rows) if any(rows) else ""


def _box(corners: Box, size: Size) -> Box:
    return scaled_box(corners, (1, 1), size)


def _printed(text: str) -> str:
    return text.replace(_HIDDEN, "<")
