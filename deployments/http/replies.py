"""JSON replies, whole or as server-sent events."""

import logging
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from vlmserve.deployments.http import errors
from vlmserve.protocol.errors import ServeError

logger = logging.getLogger("ray.serve")


def json(body: Any, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(body), media_type="application/json", headers=headers)


async def events(path: str, bodies: AsyncGenerator[Any]) -> Response:
    """Waits for the first event, so that an early error still gets its own status."""
    first = await anext(bodies)

    async def stream() -> AsyncGenerator[bytes]:
        async with aclosing(bodies):
            yield _event(first)
            try:
                async for body in bodies:
                    yield _event(body)
            except Exception as error:
                if not isinstance(error, ServeError):
                    logger.exception("A stream failed")
                yield _event(errors.body(path, error))
        yield b"data: [DONE]\n\n"

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(stream(), media_type="text/event-stream", headers=headers)


def _event(body: Any) -> bytes:
    # Some clients split lines as Python does, at these characters too.
    data = to_json(body)
    for separator in "\x85\u2028\u2029":
        data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: " + data + b"\n\n"
