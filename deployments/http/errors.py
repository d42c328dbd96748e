"""Errors as HTTP replies."""

from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from vlmserve.deployments.cluster.metrics import TRACE, Trace
from vlmserve.protocol.errors import ServeError, explain, internal_error

MISTRAL = ("/v1/ocr", "/v1/files")
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}


class ErrorDetail(BaseModel):
    message: str
    type: str
    code: str
    param: None = None


class ErrorReply(BaseModel):
    """OpenAI's shape."""

    error: ErrorDetail


def install(api: FastAPI) -> None:
    for kind in (ServeError, HTTPException, RequestValidationError, Exception):
        api.add_exception_handler(kind, lambda request, error: reply(request.url.path, error))


def body(path: str, raised: Exception) -> dict[str, Any]:
    """An error in the shape of the protocol that the path belongs to."""
    error = TRACE.get(Trace()).error = _as_serve_error(raised)
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    # A message may quote a caller's text, and that may hold half of a surrogate pair.
    message = error.message.encode(errors="replace").decode()
    detail = ErrorDetail(message=message, type=kind, code=error.code).model_dump()
    return {"object": "error", **detail} if path.startswith(MISTRAL) else {"error": detail}


def reply(path: str, raised: Exception) -> JSONResponse:
    status = _as_serve_error(raised).status
    headers = getattr(raised, "headers", None) or HEADERS.get(status)
    return JSONResponse(body(path, raised), status, headers)


def _as_serve_error(error: Exception) -> ServeError:
    if isinstance(error, ServeError):
        return error
    if isinstance(error, HTTPException):
        return ServeError(f"{error.detail}. GET /docs lists the routes.", error.status_code)
    if isinstance(error, RequestValidationError):
        return ServeError(explain(error))
    return internal_error()
