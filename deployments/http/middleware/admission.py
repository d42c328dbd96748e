"""Bounds the requests and bytes that an ingress replica holds, and refuses the rest at once."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlmserve.deployments.config import Limits
from vlmserve.deployments.http import errors
from vlmserve.protocol.errors import ServeError


@dataclass
class Admission:
    app: ASGIApp
    limits: Limits
    report: Callable[[int, int], None]  # takes the requests and bytes that are held
    requests: int = 0
    bytes: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self.app(scope, receive, send)
            return
        ticket = Ticket(self)
        received, complete = 0, False
        deadline = asyncio.get_running_loop().time() + self.limits.seconds

        async def counted() -> Message:
            nonlocal received, complete
            try:
                async with asyncio.timeout_at(None if complete else deadline):
                    message = await receive()
            except TimeoutError:
                why = f"The body took over {self.limits.seconds} s to arrive (limits.seconds)."
                raise ServeError(why, 408, "deadline_exceeded") from None
            received += len(message.get("body", b""))
            complete = not message.get("more_body")
            ticket.hold_body(received)
            return message

        self.requests += 1
        try:
            try:
                if self.requests > self.limits.queued_requests:
                    raise _busy("queued_requests")
                ticket.hold_body(int(Headers(scope=scope).get("content-length", 0)))
            except ServeError as error:
                await errors.reply(scope["path"], error)(scope, receive, send)
                return
            self.report(self.requests, self.bytes)
            TICKET.set(ticket)
            await self.app(scope, counted, send)
        finally:
            self.requests -= 1
            self.bytes -= ticket.held
            self.report(self.requests, self.bytes)


@dataclass
class Ticket:
    """One request's share of the bytes."""

    admission: Admission
    held: int = 0

    def hold_body(self, size: int) -> None:
        self.admission.limits.check("request_bytes", size, "The request has too many bytes")
        self.hold(max(0, size - self.held))

    def hold(self, more: int) -> None:
        others = self.admission.bytes - self.held
        if more and others and self.admission.bytes + more > self.admission.limits.queued_bytes:
            raise _busy("queued_bytes")
        self.held += more
        self.admission.bytes += more


TICKET: ContextVar[Ticket] = ContextVar("ticket")


def _busy(limit: str) -> ServeError:
    why = f"The service is full (limits.{limit}). Try again shortly."
    return ServeError(why, 429, "overloaded")
