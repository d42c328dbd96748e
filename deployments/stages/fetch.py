"""The bytes behind a caller's URL: a data URL, or http(s) to a public address."""

import asyncio
import binascii
import ipaddress
import re
import socket
from collections.abc import Sequence
from contextlib import aclosing, suppress

import httpx
import pybase64

from vlmserve.deployments.config import FetchConfig
from vlmserve.protocol.errors import ServeError, over_limit, quote

NAT64 = ipaddress.ip_network("64:ff9b::/96")


def may_connect(host: str, address: str, allow: Sequence[str]) -> bool:
    """Whether the config lists the host or its address, or else the address is public."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):  # these forms carry an IPv4 address inside
        translated = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    for entry in allow:
        with suppress(ValueError):
            if ip in ipaddress.ip_network(entry, strict=False):
                return True
        if entry.casefold() == host.casefold():
            return True
    local = ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False)
    return ip.is_global and not local


class Fetcher:
    def __init__(self, config: FetchConfig, max_bytes: int) -> None:
        self.config = config
        self.max_bytes = max_bytes
        # A bare transport keeps no cookies and follows nothing. Connections are keyed by address,
        # so one that was verified for one host name must not be kept for another.
        self.transport = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))

    async def read(self, source: bytes | str, field: str) -> bytes:
        if isinstance(source, bytes):
            return source
        if source[:5].lower() == "data:":
            return _data_url(source, field)
        try:
            async with asyncio.timeout(self.config.timeout_s):
                return await self._download(source, field)
        except TimeoutError:
            why = f"it took over {self.config.timeout_s:g} s (fetch.timeout_s)"
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, OverflowError) as error:
            why = str(error)[:200] or type(error).__name__
        raise _failed(field, why)

    async def _download(self, link: str, field: str) -> bytes:
        url = httpx.URL(link)
        for _ in range(self.config.redirects + 1):
            async with aclosing(await self._get(url, field)) as response:
                if response.has_redirect_location:
                    url = url.join(response.headers["location"])
                    continue
                if response.status_code != 200:
                    raise _failed(field, f"the server answered {response.status_code}")
                stated = int(response.headers.get("content-length", 0))
                body = bytearray()
                # Raw, because a compressed body could inflate far past the limit in one chunk.
                async for chunk in response.aiter_raw():
                    body += chunk
                    if max(stated, len(body)) > self.max_bytes:
                        what = f"The file behind `{field}` has too many bytes"
                        raise over_limit(what, "request_bytes", self.max_bytes)
                return bytes(body)
        raise _failed(field, f"it redirects over {self.config.redirects} times (fetch.redirects)")

    async def _get(self, url: httpx.URL, field: str) -> httpx.Response:
        if url.scheme not in ("http", "https") or not url.host:
            raise ServeError(
                f"`{field}` must be an http(s) URL or a data URL (data:image/png;base64,...). "
                "The server reads no local paths: send the file's content."
            )
        host = url.raw_host.decode()
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        if not all(may_connect(host, address, self.config.allow) for address in addresses):
            raise ServeError(
                f"`{field}` points to {quote(host)}, which is not a public address. Send the "
                "file's content, or list the host under fetch.allow in the config.",
                code="address_refused",
            )
        headers = {"host": url.netloc.decode(), "user-agent": "vlmserve", "accept": "*/*"}

        async def connect(address: str) -> httpx.Response:
            # To the address that was checked: a second look-up could give another.
            direct, named = url.copy_with(host=address), {"sni_hostname": host}
            request = httpx.Request("GET", direct, headers=headers, extensions=named)
            return await self.transport.handle_async_request(request)

        for address in addresses[:-1]:
            with suppress(httpx.ConnectError):
                return await connect(address)
        return await connect(addresses[-1])


def _failed(field: str, why: str) -> ServeError:
    message = f"`{field}` could not be fetched: {why}. Check the URL, or send the file's content."
    return ServeError(message, code="fetch_failed")


def _data_url(url: str, field: str) -> bytes:
    if header := re.match(r"[^,]{0,500};base64,", url, re.IGNORECASE):
        with suppress(binascii.Error, ValueError):
            if data := pybase64.b64decode(url[header.end() :]):
                return data
    raise ServeError(f"`{field}` is not a whole data URL. Write data:<type>;base64,<the file>.")
