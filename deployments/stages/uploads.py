"""Uploads: files kept in memory for a while. One replica, so that every ingress sees them all."""

import hmac
import re
import secrets
import time
import uuid
from dataclasses import dataclass
from typing import Any

from vlmserve.deployments.config import Limits
from vlmserve.deployments.stages.base import Stage
from vlmserve.protocol.errors import ServeError

# Recognised by this shape and proved by the signature, whatever name the caller knows us by.
SIGNED_LINK = re.compile(
    r"https?://[^?#]{1,500}/v1/files/([\w-]{1,40})/content"
    r"\?expires=([0-9]{1,12})&vlmserve_signature=([0-9a-f]{64})"
)


@dataclass(frozen=True)
class Upload:
    data: bytes
    record: dict[str, Any]  # Mistral's file object


class Store:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.secret = secrets.token_bytes(32)
        self.files: dict[str, Upload] = {}

    async def add(self, data: bytes, filename: str, hours: int | None) -> dict[str, Any]:
        self.limits.check("upload_hours", hours or 0, f"`expiry` is {hours} hours")
        self.limits.check("upload_bytes", len(data), "The file has too many bytes")
        await self.check_health()
        # An empty file still costs its record.
        held = sum(max(len(file.data), 4096) for file in self.files.values())
        if held + len(data) > self.limits.upload_bytes:
            why = "Uploads fill their room (limits.upload_bytes). Delete those you have used."
            raise ServeError(why, 429, "overloaded")
        now = int(time.time())
        record = {
            "id": str(uuid.UUID(bytes=secrets.token_bytes(16), version=4)),
            "object": "file",
            "bytes": len(data),
            "created_at": now,
            "expires_at": now + 3600 * (hours or self.limits.upload_hours),
            "filename": filename,
            "purpose": "ocr",
            "sample_type": "ocr_input",
            "source": "upload",
        }
        self.files[str(record["id"])] = Upload(data, record)
        return record

    async def describe(self, id_: str) -> dict[str, Any]:
        return self._find(id_).record | {"deleted": False}

    async def read(self, id_: str) -> bytes:
        return self._find(id_).data

    async def delete(self, id_: str) -> None:
        self._find(id_)
        del self.files[id_]

    async def link(self, id_: str, hours: int) -> str:
        """The path and query of a signed URL."""
        expires = min(int(time.time()) + 3600 * hours, self._find(id_).record["expires_at"])
        signature = self._sign(id_, str(expires))
        return f"v1/files/{id_}/content?expires={expires}&vlmserve_signature={signature}"

    async def read_signed(self, id_: str, expires: str, signature: str) -> bytes:
        signed = hmac.compare_digest(signature, self._sign(id_, expires))
        if not signed or int(expires) < time.time():
            why = "The link is not valid, or has expired. Ask for a new one."
            raise ServeError(why, 403, "bad_link")
        return self._find(id_).data

    async def check_health(self) -> None:
        """Serve calls this every few seconds, which makes it the sweeper too."""
        now = time.time()
        self.files = {id_: f for id_, f in self.files.items() if f.record["expires_at"] > now}

    def _find(self, id_: str) -> Upload:
        file = self.files.get(id_)
        if file is None or file.record["expires_at"] <= time.time():
            why = "No such file: it has expired or been deleted. Upload it again."
            raise ServeError(why, 404, "file_not_found")
        return file

    def _sign(self, id_: str, expires: str) -> str:
        return hmac.new(self.secret, f"{id_} {expires}".encode(), "sha256").hexdigest()


class Uploads(Stage, Store):
    def __init__(self, limits: Limits) -> None:
        Stage.__init__(self)
        Store.__init__(self, limits)
