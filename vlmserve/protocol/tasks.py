"""What callers get back. Only pydantic is imported, so that clients can share these types."""

from typing import Literal

from pydantic import BaseModel, Field

Box = tuple[float, float, float, float]
FinishReason = Literal["stop", "length", "repetition"]


def absent(value: object) -> bool:
    return value is None


class Size(BaseModel, frozen=True):
    width: int
    height: int


class Region(BaseModel, frozen=True):
    """A place in the image, in pixels of the upright original."""

    label: str
    box: Box = Field(description="x1, y1, x2, y2")
    score: float | None = Field(default=None, exclude_if=absent, description="From 0 to 1")
    polygons: list[list[float]] | None = Field(
        default=None, exclude_if=absent, description="Rings of flat x, y, for masks and quads"
    )
    text: str | None = Field(
        default=None, exclude_if=absent, description="A layout block's content"
    )


class Result(BaseModel, frozen=True):
    task: str
    text: str | None = Field(description="The caption, OCR text or Markdown")
    regions: list[Region]
    finish_reason: FinishReason
    partial: bool = Field(description="The answer was cut, looped, or could not all be parsed")
    raw: str = Field(description="What the model wrote, less its start and end tokens")


class Usage(BaseModel, frozen=True):
    prompt_tokens: int
    completion_tokens: int


class TasksReply(BaseModel, frozen=True):
    model: str
    image: Size
    results: list[Result]
    usage: Usage
