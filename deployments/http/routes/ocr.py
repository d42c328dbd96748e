"""POST /v1/ocr: documents, in Mistral's protocol."""

from fastapi import APIRouter, Response

from vlmserve.deployments.http import bodies, replies
from vlmserve.deployments.http.context import Context
from vlmserve.deployments.http.schemas.ocr import Document, OcrRequest
from vlmserve.deployments.pipeline import documents
from vlmserve.protocol.ocr import OcrReply

router = APIRouter()


@bodies.post(router, "/v1/ocr", bodies.JSON, bodies.FORM, reply=OcrReply)
async def read_document(context: Context, body: OcrRequest) -> Response:
    """Read a PDF or an image into Markdown and blocks, page by page."""
    context.catalog.for_documents(body.model)  # a wrong name is refused before any download
    pages = documents.read_document(context.pipeline, await _content(context, body.document), body)
    if body.stream:
        return await replies.events("/v1/ocr", pages)
    each = [reply async for reply in pages]
    return replies.json(each[-1].model_copy(update={"pages": [reply.pages[0] for reply in each]}))


async def _content(context: Context, document: Document) -> bytes:
    if document.file_id is not None:
        return await context.content(context.uploads.read, document.file_id)
    field = "image_url" if document.image_url else "document_url"
    given = document.image_url.url if document.image_url else document.document_url or ""
    source = await context.source(given)
    if isinstance(source, bytes):
        return source
    return await context.content(context.chain.preprocess.fetch, source, field)
