"""Mistral's requests to read a document and to upload one."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from vlmserve.processors.pages.writer import DocumentOptions
from vlmserve.protocol.strict import Strict


class ImageUrl(Strict):
    url: str
    detail: Literal["auto", "low", "high"] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _bare_url(cls, data: Any) -> Any:
        return {"url": data} if isinstance(data, str) else data


class Document(Strict):
    type: Literal["document_url", "image_url", "file"] | None = None
    document_url: str | bytes | None = None
    document_name: str | None = None
    image_url: ImageUrl | None = None
    file_id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_form(cls, data: Any) -> Any:
        return {"document_url": data} if isinstance(data, str | bytes) else data

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.document_url, self.image_url, self.file_id].count(None) != 2:
            raise ValueError("Give one of `document_url`, `image_url` and `file_id`")
        return self


class OcrRequest(DocumentOptions):
    unsupported = dict.fromkeys(
        ("bbox_annotation_format", "document_annotation_format", "document_annotation_prompt"), ()
    )

    document: Document = Field(description="In a form, a file or a URL")
    id: str | None = None


class UploadRequest(Strict):
    file: bytes = Field(strict=True)
    filename: str = Field(default="file", max_length=1000)
    purpose: Literal["ocr"] = "ocr"
    expiry: PositiveInt | None = Field(default=None, description="Hours to keep it")
    # Only those who know its id can reach a file, which meets either.
    visibility: Literal["workspace", "user"] = "workspace"
