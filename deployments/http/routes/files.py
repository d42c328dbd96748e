"""/v1/files: Mistral's upload, signed URL, download and delete."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from vlmserve.deployments.http import bodies
from vlmserve.deployments.http.context import Context, context_of
from vlmserve.deployments.http.schemas.ocr import UploadRequest
from vlmserve.deployments.pipeline.retries import call
from vlmserve.deployments.stages.uploads import SIGNED_LINK
from vlmserve.protocol.errors import ServeError

router = APIRouter(prefix="/v1/files")


@bodies.post(router, "", bodies.FORM)
async def upload_file(context: Context, body: UploadRequest) -> Any:
    return await call(context.uploads.add, body.file, body.filename, body.expiry)


@router.get("/{file_id}")
async def describe_file(request: Request, file_id: str) -> Any:
    return await call(context_of(request).uploads.describe, file_id)


@router.get("/{file_id}/url")
async def sign_file_url(
    request: Request, file_id: str, expiry: Annotated[int, Query(ge=1, le=168)] = 24
) -> dict[str, str]:
    link = await call(context_of(request).uploads.link, file_id, expiry)
    return {"url": f"{request.base_url}{link}"}


@router.get("/{file_id}/content")
async def download_file(request: Request, file_id: str) -> Response:
    uploads = context_of(request).uploads
    # Any query must be a valid signature, since such a request is let in without the key.
    if query := request.scope["query_string"].decode("latin-1"):
        link = SIGNED_LINK.fullmatch(f"http://host/v1/files/{file_id}/content?{query}")
        if not link:
            raise ServeError("The link is not valid. Ask for a new one.", 403, "bad_link")
        data = await call(uploads.read_signed, *link.groups())
    else:
        data = await call(uploads.read, file_id)
    headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
    return Response(data, media_type="application/octet-stream", headers=headers)


@router.delete("/{file_id}")
async def delete_file(request: Request, file_id: str) -> dict[str, Any]:
    await call(context_of(request).uploads.delete, file_id)
    return {"id": file_id, "object": "file", "deleted": True}
