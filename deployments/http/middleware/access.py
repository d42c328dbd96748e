"""Who is served: holders of the API key or, if none is set, callers on this machine."""

import hmac
import ipaddress
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from vlmserve.deployments.http import errors
from vlmserve.deployments.stages.uploads import SIGNED_LINK
from vlmserve.protocol.errors import ServeError

OPEN = {"/", "/health", "/docs", "/openapi.json"}
FORWARDING = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


@dataclass
class Access:
    app: ASGIApp
    key: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := refuse(scope, self.key)):
            await errors.reply(scope["path"], refusal)(scope, receive, send)
        else:
            await self.app(scope, receive, send)


def refuse(scope: Scope, key: str | None) -> ServeError | None:
    headers, path = Headers(scope=scope), scope["path"]
    if path in OPEN or path.startswith("/static/"):
        return None
    if key:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        same = hmac.compare_digest(given.strip().encode("latin-1"), key.strip().encode())
        # A signed link is its own proof, which its route checks.
        link = SIGNED_LINK.fullmatch(f"http://host{path}?{scope['query_string'].decode('latin-1')}")
        if (scheme.lower() == "bearer" and same) or (link and scope["method"] == "GET"):
            return None
        message = "The API key is missing or wrong. Send `Authorization: Bearer <key>`."
        return ServeError(message, 401, "invalid_api_key")
    host = headers.get("host", "localhost")
    if (
        _is_loopback((scope.get("client") or ("",))[0])
        and _is_loopback(host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host)
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and not any(name in headers for name in FORWARDING)
    ):
        return None
    return ServeError(
        "With no API key set, only direct callers on the server's own machine are served. Start "
        "the service with VLMSERVE_API_KEY set, and send `Authorization: Bearer <key>`.",
        403,
        "key_required",
    )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    return host.lower() == "localhost"
