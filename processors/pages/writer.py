"""Writes a document's pages from their blocks. Picture and table ids count on across pages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from vlmserve.processors.inputs.images import data_url
from vlmserve.processors.messages import Block, Finished, Frame
from vlmserve.processors.pages import markdown, tables
from vlmserve.processors.pages.blocks import markdown_of
from vlmserve.protocol import ocr
from vlmserve.protocol.strict import Strict
from vlmserve.protocol.tasks import Box, Result

BLOCK_TYPES = {
    "title": "title",
    "section_header": "title",
    "list_item": "list",
    "table": "table",
    "picture": "image",
    "formula": "equation",
    "caption": "caption",
    "code": "code",
    "page_header": "header",
    "page_footer": "footer",
}
WHY_PARTIAL = {
    "length": "the answer reached its token limit",
    "repetition": "the model began to repeat itself and was stopped",
    "stop": "part of the model's answer could not be parsed",
}


class DocumentOptions(Strict):
    model: str | None = None
    pages: list[NonNegativeInt] | str | None = Field(
        default=None, description='From 0: [0, 2] or "0,2-4"'
    )
    max_tokens: PositiveInt | None = Field(default=None, description="For each page")
    stream: bool = Field(default=False, description="Send each page as a server-sent event")
    include_blocks: bool = True
    include_image_base64: bool = False
    image_limit: NonNegativeInt | None = None
    image_min_size: NonNegativeInt = 0
    table_format: Literal["markdown", "html"] | None = None
    extract_header: bool = False
    extract_footer: bool = False
    confidence_scores_granularity: Literal["page", "word", "block"] | None = None


@dataclass
class PageWriter:
    options: DocumentOptions
    images: int = 0
    tables: int = 0

    def write(self, index: int, finished: Finished) -> ocr.OcrPage:
        (parsed,), (result,), frame = finished.parsed, finished.results, finished.generated.frame
        assert result and frame
        page = ocr.OcrPage(
            index=index,
            markdown="",
            blocks=[] if self.options.include_blocks else None,
            dimensions=ocr.Dimensions(dpi=frame.dpi or 72, **frame.size.model_dump()),
            status="ok" if finished.generated.usage.prompt_tokens else "blank",
            finish_reason=result.finish_reason,
        )
        blocks = [self._place(block, page) for block in parsed.blocks]
        if self.options.extract_header:
            page.header, blocks = _extract("page_header", blocks)
        if self.options.extract_footer:
            page.footer, blocks = _extract("page_footer", blocks)
        page.markdown = markdown_of(blocks)
        page.confidence_scores = self._page_scores(blocks, page.markdown)
        if error := _why_partial(result, frame):
            page.status, page.error = "partial", error
            page.markdown = f"{page.markdown}\n\n{_notice(index, 'is incomplete', error)}".lstrip()
        return page

    def _place(self, block: Block, page: ocr.OcrPage) -> Block:
        """List the block on its page, and return it as the page's Markdown shows it."""
        content = block.markdown
        ids: dict[str, Any] = {}
        if block.label == "picture":
            if not (block.box and self._wants_picture(block.box)):
                return block
            ids["image_id"] = name = f"img-{self.images}.jpeg"
            self.images += 1
            url = data_url(block.crop) if block.crop else None
            page.images.append(ocr.OcrImage(id=name, image_base64=url, **_corners(block.box)))
            content = f"![{name}]({name})"
            block = replace(block, markdown=content)
        elif block.label == "table" and (form := self.options.table_format):
            ids["table_id"] = name = f"tbl-{self.tables}.{'md' if form == 'markdown' else form}"
            self.tables += 1
            content = tables.to_markdown(block.text) if form == "markdown" else block.text
            page.tables.append(ocr.OcrTable(id=name, content=content, format=form))
            block = replace(block, markdown=f"[{name}]({name})")
        if page.blocks is not None and block.box:
            kind, scores = BLOCK_TYPES.get(block.label, "text"), self._block_scores(block)
            fields: Any = _corners(block.box) | ids | {"confidence_scores": scores}
            page.blocks.append(ocr.OcrBlock(type=kind, content=content, **fields))
        return block

    def _wants_picture(self, box: Box) -> bool:
        limit, smaller_side = self.options.image_limit, min(box[2] - box[0], box[3] - box[1])
        has_room = limit is None or self.images < limit
        return has_room and smaller_side >= self.options.image_min_size

    def _block_scores(self, block: Block) -> ocr.BlockScores | None:
        scores = [score for _, score in block.words]
        if not scores or self.options.confidence_scores_granularity != "block":
            return None
        return ocr.BlockScores(
            average_content_confidence_score=fmean(scores),
            minimum_content_confidence_score=min(scores),
        )

    def _page_scores(self, blocks: Sequence[Block], text: str) -> ocr.PageScores | None:
        scores = [score for block in blocks for _, score in block.words]
        if not scores:
            return None
        by_word = self.options.confidence_scores_granularity == "word"
        return ocr.PageScores(
            average_page_confidence_score=fmean(scores),
            minimum_page_confidence_score=min(scores),
            word_confidence_scores=_word_scores(blocks, text) if by_word else [],
        )


def failed_page(index: int, error: str) -> ocr.OcrPage:
    notice = _notice(index, "could not be read", error)
    return ocr.OcrPage(index=index, markdown=notice, status="failed", error=error)


def _notice(index: int, what: str, why: str) -> str:
    """Some clients read nothing but the Markdown."""
    return f"> **Page {index + 1} {what}:** {markdown.from_plain(why.rstrip('.'))}."


def _why_partial(result: Result, frame: Frame) -> str | None:
    return frame.fault or (WHY_PARTIAL[result.finish_reason] if result.partial else None)


def _extract(label: str, blocks: list[Block]) -> tuple[str | None, list[Block]]:
    text = "\n".join(block.markdown for block in blocks if block.label == label)
    return text or None, [block for block in blocks if block.label != label]


def _corners(box: Box) -> dict[str, Any]:
    return dict(zip(ocr.Corners.model_fields, map(round, box), strict=True))


def _word_scores(blocks: Sequence[Block], text: str) -> list[ocr.WordScore]:
    """The words that stand in the Markdown as they were read, with their places in it."""
    found, start = [], 0
    for block in blocks:
        start = at = text.index(block.markdown, start)
        end = start + len(block.markdown)
        visible = re.sub(r"<[^<>]*>", lambda tag: " " * len(tag[0]), block.markdown)
        for word, confidence in block.words:
            if (place := visible.find(word, at - start)) >= 0:
                at = start + place + len(word)
                index = start + place
                found.append(ocr.WordScore(text=word, confidence=confidence, start_index=index))
        start = end
    return found
