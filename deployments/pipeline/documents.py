"""Reads a whole document: each page is a job."""

import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from ray.exceptions import RayTaskError

from vlmserve.deployments.pipeline.policy import Pipeline
from vlmserve.deployments.stages.decoders import DECODER_FAILED
from vlmserve.ordered import in_order_async
from vlmserve.processors.messages import Finished, Job, Page
from vlmserve.processors.pages.writer import DocumentOptions, PageWriter, failed_page
from vlmserve.protocol.errors import ServeError, internal_error, over_limit
from vlmserve.protocol.ocr import OcrReply, OcrUsage

PAGE_SPAN = re.compile(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?")


async def read_document(
    pipeline: Pipeline, data: bytes, options: DocumentOptions
) -> AsyncGenerator[OcrReply]:
    """A reply for each page, in order. Only a few run at once, to leave room for other callers."""
    model, call = pipeline.chain.catalog.for_documents(options.model)
    document, count = await pipeline.open(data)
    indexes = select(options.pages, count, pipeline.limits.pages)
    sampling: dict[str, Any] = {"max_tokens": options.max_tokens} if options.max_tokens else {}
    if options.confidence_scores_granularity:
        sampling["logprobs"] = 0
    crops = options.include_image_base64 and options.image_limit != 0
    job = Job(model.name, (), (call,), sampling=sampling, blocks=True, crops=crops)

    async def read(index: int) -> Finished:
        nonlocal job
        try:
            return await pipeline.run(replace(job, images=(Page(document, index),)))
        except ServeError as error:
            if error.code == DECODER_FAILED:  # its other pages get no replica to kill
                job = replace(job, suspect=True)
            raise
        except RayTaskError as error:  # a bug, which must not cost the other pages
            logging.getLogger("ray.serve").exception("A page failed")
            raise internal_error() from error

    writer, done, total = PageWriter(options), 0, len(indexes)
    in_flight = pipeline.rooms[model.name].pages_in_flight
    async with aclosing(in_order_async(read, indexes, in_flight)) as pages:
        async for finished in pages:
            if not isinstance(finished, ServeError):
                page = writer.write(indexes[done], finished)
            # Clients do not retry a 200, so a page is given up only for a fault of its own.
            elif total == 1 or (finished.status == 503 and not options.stream):
                raise finished
            else:
                page = failed_page(indexes[done], finished.message)
            pipeline.chain.metrics.pages.inc(1, {"model": model.name, "status": page.status})
            done += 1
            usage = OcrUsage(pages_processed=done, pages_total=total, doc_size_bytes=len(data))
            yield OcrReply(model=model.name, pages=[page], usage_info=usage)


def select(pages: list[int] | str | None, count: int, limit: int) -> list[int]:
    """The pages to read, in the document's order."""
    if isinstance(pages, str):
        parts = [PAGE_SPAN.fullmatch(part) for part in pages.strip("[]").split(",")]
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
