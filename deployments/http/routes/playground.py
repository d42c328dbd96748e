"""GET /: the playground's files, and two routes that do for it what a browser cannot."""

import asyncio
import mimetypes
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field, NonNegativeInt

from vlmserve.deployments.http import bodies, replies
from vlmserve.deployments.http.context import Context
from vlmserve.deployments.pipeline.retries import call
from vlmserve.processors.messages import Page
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.strict import Strict

router = APIRouter(include_in_schema=False)

FILES = {f.name: f.read_bytes() for f in Path(__file__).parents[1].glob("playground/*.*")}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}
PAGES_AT_ONCE = 4


@router.get("/")
@router.get("/static/{name}")
async def static(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if name not in FILES:
        raise HTTPException(404)
    return Response(FILES[name], media_type=mimetypes.guess_type(name)[0], headers=HEADERS)


class PreviewRequest(Strict):
    document: bytes
    page: NonNegativeInt = 0


@bodies.post(router, "/playground/pages")
async def preview(context: Context, body: PreviewRequest) -> Response:
    """A few pages from `page` on, upright as the model sees them. Browsers lack most formats."""
    document, count = await context.pipeline.open(body.document)

    async def picture(index: int) -> Any:
        try:
            return await context.pipeline.preview(Page(document, index))
        except ServeError as error:
            return {"error": error.message}

    indexes = range(body.page, count)[:PAGES_AT_ONCE]
    pictures = await asyncio.gather(*map(picture, indexes))
    return replies.json({"count": count, "pages": dict(zip(indexes, pictures, strict=True))})


class RenderRequest(Strict):
    markdown: str = Field(max_length=300_000)


@bodies.post(router, "/playground/html")
async def render(context: Context, body: RenderRequest) -> Response:
    html = await call(context.chain.postprocess.to_html, body.markdown)
    return replies.json({"html": html})
