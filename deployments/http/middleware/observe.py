"""Counts, times and logs each request."""

import logging
import time
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlmserve.deployments.cluster.metrics import TRACE, Metrics, Trace
from vlmserve.protocol.errors import internal_error

logger = logging.getLogger("ray.serve")
ROUTES = "/v1/tasks", "/v1/ocr", "/v1/files", "/v1/chat/completions", "/tokenize", "/detokenize"
CALLER_LEFT = 499


@dataclass
class Observe:
    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        TRACE.set(trace := Trace())
        endpoint = next((path for path in ROUTES if scope.get("path", "").startswith(path)), None)
        if endpoint is None:
            await self.app(scope, receive, send)
            return
        start, status = time.perf_counter(), CALLER_LEFT

        async def timed(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                spent = {**trace.seconds, "total": time.perf_counter() - start}
                timing = ", ".join(f"{stage};dur={s * 1000:.1f}" for stage, s in spent.items())
                MutableHeaders(scope=message).append("Server-Timing", timing)
            await send(message)

        try:
            await self.app(scope, receive, timed)
        except Exception:
            status, trace.error = 500, internal_error()
            raise
        finally:
            seconds = time.perf_counter() - start
            self.metrics.answered(endpoint, status, seconds)
            # Serve puts the request's id on the line, and in the reply's X-Request-ID.
            line = f"{endpoint} {trace.model} {trace.task} {status} {seconds * 1000:.0f} ms"
            logger.info(line, extra={"log_to_stderr": False})
