"""Calls a running service."""

import json
import os
from pathlib import Path
from typing import Any

import httpx

from processors.errors import ServeError
from processors.results import TasksReply


class Client:
    def __init__(self, url: str) -> None:
        key = os.environ.get("VLMSERVE_API_KEY")
        self.http = httpx.Client(
            base_url=url if "://" in url else f"http://{url}",
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(None, connect=10),  # a page can take minutes on a CPU
            mounts={"all://127.0.0.1": None, "all://localhost": None},  # never through a proxy
        )

    def run(self, task: str, image: str, **fields: Any) -> TasksReply:
        """Run a task on a file or an http(s) URL."""
        form = {
            name: (None, value if isinstance(value, str) else json.dumps(value))
            for name, value in {"task": task, **fields}.items()
            if value is not None
        }
        is_url = image.startswith(("http://", "https://"))
        part = (None, image) if is_url else ("image", _read(image))
        reply = self._request("POST", "/v1/tasks", files={**form, "image": part})
        return TasksReply.model_validate_json(reply.content)

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            reply = self.http.request(method, path, **options)
        except httpx.TransportError as error:
            raise ServeError(
                f"Cannot reach {self.http.base_url} ({error}). Is `vlmserve up` running there?",
                503,
                "unreachable",
            ) from error
        if reply.is_success:
            return reply
        try:
            detail = reply.json()["error"]
            raise ServeError(detail["message"], reply.status_code, detail["code"])
        except (ValueError, KeyError, TypeError):
            message = f"{reply.url} answered {reply.status_code}: {reply.text[:200]}"
            raise ServeError(message, reply.status_code, "unexpected_reply") from None


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ServeError(f"{error.strerror}.", code="unreadable_file") from None
