"""What the two clients share: requests, replies, and when to try again."""

import io
import json
import os
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx
from PIL import Image

from vlmserve.client.prediction import File, Prediction, is_url
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.ocr import OcrReply
from vlmserve.protocol.tasks import TasksReply

Tasks = Sequence[str | Mapping[str, Any]]


class Calls:
    def __init__(self, url: str, api_key: str | None, retries: int) -> None:
        key = api_key or os.environ.get("VLMSERVE_API_KEY")
        self.url = url if "://" in url else f"http://{url}"
        self.retries = retries
        self.reached = False
        self.options: dict[str, Any] = {
            "base_url": self.url,
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            "timeout": httpx.Timeout(None, connect=10),  # the server has the deadline
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=256),
            "mounts": {"all://127.0.0.1": None, "all://localhost": None},  # never through a proxy
        }

    def pause(self, attempt: int, outcome: httpx.Response | httpx.TransportError) -> float:
        """The seconds to wait before another attempt. Raises if there should be none."""
        if isinstance(outcome, httpx.Response):
            self.reached = True
            if outcome.status_code not in (429, 503) or attempt == self.retries:
                raise _refusal(outcome)
        elif attempt == self.retries or (
            isinstance(outcome, httpx.ConnectError) and not self.reached
        ):
            raise self.lost(outcome) from outcome
        return min(30.0, 2.0**attempt) * random.uniform(1, 1.5)

    def lost(self, error: httpx.TransportError) -> ServeError:
        message = f"No answer from {self.url} ({error}). Is `vlmserve up` running there?"
        return ServeError(message, 503, "unreachable")


def form(name: str, file: File, fields: Mapping[str, Any]) -> dict[str, Any]:
    """A multipart form, which spares both sides the base64 of a data URL."""
    parts = {
        key: (None, value if isinstance(value, str) else json.dumps(value))
        for key, value in fields.items()
        if value is not None
    }
    return parts | {name: (None, file) if is_url(file) else (name, _content(file))}


def tasks_form(task: str | Tasks, image: File, fields: Mapping[str, Any]) -> dict[str, Any]:
    return form("image", image, {"task" if isinstance(task, str) else "tasks": task, **fields})


def predictions(task: str | Tasks, image: File, reply: httpx.Response) -> Any:
    found = Prediction.all_of(TasksReply.model_validate_json(reply.content), image)
    return found[0] if isinstance(task, str) else found


def page_event(line: str) -> OcrReply | None:
    if not line.startswith("data: {"):
        return None
    event = json.loads(line.removeprefix("data: "))
    if event.get("object") == "error":
        raise ServeError(event["message"], 500, event["code"])
    return OcrReply.model_validate(event)


def _content(file: File) -> bytes:
    if isinstance(file, bytes):
        return file
    if isinstance(file, Image.Image):
        # Uncompressed TIFF holds every mode without loss, and is the quickest to write and read.
        buffer = io.BytesIO()
        plain = file.convert("RGBA") if file.has_transparency_data else file.copy()
        orientation = {0x0112: file.getexif().get(0x0112, 1)}
        plain.save(buffer, "TIFF", compression="raw", tiffinfo=orientation)
        return buffer.getvalue()
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise ServeError(f"{error.strerror}.", code="unreadable_file") from None


def _refusal(reply: httpx.Response) -> ServeError:
    try:
        body = reply.json()
        detail = body.get("error", body)
        return ServeError(detail["message"], reply.status_code, detail["code"])
    except (ValueError, LookupError, TypeError, AttributeError):
        message = f"{reply.url} answered {reply.status_code}: {reply.text[:200]}"
        return ServeError(message, reply.status_code, "unexpected_reply")
