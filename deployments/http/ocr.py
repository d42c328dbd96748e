"""POST /v1/ocr: documents, in Mistral's protocol."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Literal, Self

from fastapi import APIRouter, Request, Response
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from deployments.http import bodies, replies
from deployments.http.context import Context, context_of
from processors.errors import ServeError, over_limit
from processors.messages import Job, Page, Wanted
from processors.ocr_pages import PageOptions, PageWriter, failed_page
from processors.ocr_results import OcrPage, OcrReply, OcrUsage
from processors.strict import Strict

router = APIRouter()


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


class OcrRequest(PageOptions):
    unsupported = dict.fromkeys(
        ("bbox_annotation_format", "document_annotation_format", "document_annotation_prompt"), ()
    )

    document: Document = Field(description="In a form, a file or a URL")
    model: str | None = None
    pages: list[NonNegativeInt] | str | None = Field(
        default=None, description='From 0: [0, 2] or "0,2-4"'
    )
    max_tokens: PositiveInt | None = Field(default=None, description="For each page")
    stream: bool = Field(default=False, description="Send each page as a server-sent event")
    id: str | None = None


@router.post(
    "/v1/ocr",
    response_model=OcrReply,
    openapi_extra=bodies.documented(OcrRequest, "application/json", "multipart/form-data"),
)
async def read_document(request: Request) -> Response:
    """Read a PDF or an image into Markdown and blocks, page by page."""
    context = context_of(request)
    body = await bodies.read(request, OcrRequest)
    model, ask = context.catalog.for_documents(body.model)
    data = await _content(context, body.document)
    document, count = await context.pipeline.open(data)
    indexes = select(body.pages, count, context.config.limits.pages)

    sampling: dict[str, Any] = {"max_tokens": body.max_tokens} if body.max_tokens else {}
    if scored := bool(body.confidence_scores_granularity):
        sampling["logprobs"] = 0

    def work(index: int) -> tuple[Job, Wanted]:
        page = Page(document, index)
        crops = page if body.include_image_base64 and body.image_limit != 0 else None
        wanted = Wanted(model.name, blocks=True, words=scored, crops_from=crops)
        return Job(model.name, (page,), (ask,), sampling=sampling), wanted

    async def pages() -> AsyncGenerator[OcrPage]:
        writer, numbers = PageWriter(body), iter(indexes)
        outcomes = context.pipeline.run_pages(model.name, map(work, indexes))
        async with aclosing(outcomes):
            async for outcome in outcomes:
                if not isinstance(outcome, ServeError):
                    page = writer.write(next(numbers), outcome)
                # Clients do not retry a 200, so a page is given up only for a fault of its own.
                elif len(indexes) == 1 or (outcome.status == 503 and not body.stream):
                    raise outcome
                else:
                    page = failed_page(next(numbers), outcome.message)
                context.pipeline.metrics.pages.inc(1, {"model": model.name, "status": page.status})
                yield page

    def reply(pages: list[OcrPage], done: int) -> OcrReply:
        usage = OcrUsage(pages_processed=done, pages_total=len(indexes), doc_size_bytes=len(data))
        return OcrReply(model=model.name, pages=pages, usage_info=usage)

    async def one_by_one() -> AsyncGenerator[OcrReply]:
        done = 0
        async with aclosing(pages()) as finished:
            async for page in finished:
                yield reply([page], done := done + 1)

    if body.stream:
        return await replies.events(request, one_by_one())
    return replies.json(reply([page async for page in pages()], len(indexes)))


def select(pages: list[int] | str | None, count: int, limit: int) -> list[int]:
    """The pages to read, in the document's order."""
    if isinstance(pages, str):
        parts = [
            re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", p)
            for p in pages.strip("[]").split(",")
        ]
        spans = [range(int(p[1]), int(p[2] or p[1]) + 1) if p else range(0) for p in parts]
    else:
        spans = [range(count)] if pages is None else [range(n, n + 1) for n in pages]
    if not (spans and all(spans)):
        raise ServeError('`pages` must name some pages, counted from 0: [0, 2] or "0,2-4".')
    if (last := max(span[-1] for span in spans)) >= count:
        raise ServeError(f"`pages` names page {last}, but the pages here are 0 to {count - 1}.")
    chosen: list[int] = []
    for span in sorted(spans, key=lambda span: span.start):
        chosen += range(max(span.start, chosen[-1] + 1 if chosen else 0), span.stop)[: limit + 1]
        if len(chosen) > limit:
            raise over_limit("The request has too many pages (choose with `pages`)", "pages", limit)
    return chosen


async def _content(context: Context, document: Document) -> bytes:
    if document.file_id is not None:
        return await context.content(context.uploads.read, document.file_id)
    field = "image_url" if document.image_url else "document_url"
    given = document.image_url.url if document.image_url else document.document_url or ""
    source = await context.source(given)
    if isinstance(source, bytes):
        return source
    return await context.content(context.pipeline.preprocess.fetch, source, field)
