"""Errors as HTTP replies."""

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from processors.errors import ServeError


class ErrorDetail(BaseModel):
    message: str
    type: str
    code: str
    param: None = None


class ErrorReply(BaseModel):
    """OpenAI's shape."""

    error: ErrorDetail


def install(api: FastAPI) -> None:
    for kind in (ServeError, HTTPException, Exception):
        api.add_exception_handler(kind, _reply)


def as_serve_error(error: Exception) -> ServeError:
    if isinstance(error, ServeError):
        return error
    if isinstance(error, HTTPException):
        return ServeError(f"{error.detail}. GET /docs lists the routes.", error.status_code)
    return ServeError("Internal error. The server's log has the cause.", 500, "internal_error")


def _reply(request: Request, raised: Exception) -> JSONResponse:
    error = as_serve_error(raised)
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    body = ErrorReply(error=ErrorDetail(message=error.message, type=kind, code=error.code))
    return JSONResponse(body.model_dump(), error.status, getattr(raised, "headers", None))
