"""A document's pages, in the shape of Mistral's OCR API. Only pydantic is imported."""

from typing import Literal

from pydantic import BaseModel, Field

from vlmserve.protocol.tasks import FinishReason, absent


class Corners(BaseModel):
    top_left_x: int
    top_left_y: int
    bottom_right_x: int
    bottom_right_y: int


class OcrImage(Corners):
    id: str
    image_base64: str | None = Field(default=None, description="A JPEG data URL")


class OcrTable(BaseModel):
    id: str
    content: str
    format: Literal["markdown", "html"]


class BlockScores(BaseModel):
    average_content_confidence_score: float
    minimum_content_confidence_score: float


class OcrBlock(Corners):
    type: str
    content: str
    image_id: str | None = Field(default=None, exclude_if=absent)
    table_id: str | None = Field(default=None, exclude_if=absent)
    confidence_scores: BlockScores | None = Field(default=None, exclude_if=absent)


class WordScore(BaseModel):
    text: str
    confidence: float
    start_index: int


class PageScores(BaseModel):
    average_page_confidence_score: float
    minimum_page_confidence_score: float
    word_confidence_scores: list[WordScore] = []


class Dimensions(BaseModel):
    dpi: int
    width: int
    height: int


class OcrPage(BaseModel):
    index: int
    markdown: str
    images: list[OcrImage] = []
    tables: list[OcrTable] = []
    blocks: list[OcrBlock] | None = None
    header: str | None = None
    footer: str | None = None
    dimensions: Dimensions | None = None
    confidence_scores: PageScores | None = None
    # Ours, beside Mistral's fields.
    status: Literal["ok", "blank", "partial", "failed"]
    finish_reason: FinishReason | None = None
    error: str | None = Field(default=None, description="Why the page is partial or failed")


class OcrUsage(BaseModel):
    pages_processed: int
    pages_total: int = Field(description="The pages that were asked for")
    doc_size_bytes: int


class OcrReply(BaseModel):
    model: str
    pages: list[OcrPage]
    usage_info: OcrUsage
