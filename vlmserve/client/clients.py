"""Clients of a running service. Both retry when it is busy or a connection is lost."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing
from typing import Any, overload

import httpx

from vlmserve.client import calls
from vlmserve.client.calls import Calls, Tasks
from vlmserve.client.prediction import File, Prediction
from vlmserve.ordered import in_order, in_order_async
from vlmserve.protocol.ocr import OcrReply

DEFAULT_URL = "http://127.0.0.1:8000"


class Client(AbstractContextManager["Client"]):
    """A file is a path, bytes, an http(s) URL or a PIL image. `fields` are the HTTP API's."""

    def __init__(self, url: str = DEFAULT_URL, api_key: str | None = None, retries: int = 6):
        self._calls = Calls(url, api_key, retries)
        self._http = httpx.Client(**self._calls.options)

    @overload
    def run(self, task: str, image: File, **fields: Any) -> Prediction: ...
    @overload
    def run(self, task: Tasks, image: File, **fields: Any) -> list[Prediction]: ...
    def run(self, task: str | Tasks, image: File, **fields: Any) -> Any:
        """One task's result, or a list of tasks' results."""
        reply = self._send("/v1/tasks", calls.tasks_form(task, image, fields))
        return calls.predictions(task, image, reply)

    def map(
        self, task: str | Tasks, images: Iterable[File], concurrency: int = 16, **fields: Any
    ) -> Iterator[Any]:
        """`run` on each image, in order. A failure is yielded as a ServeError, not raised."""
        return in_order(lambda image: self.run(task, image, **fields), images, concurrency)

    def ocr(self, document: File, **fields: Any) -> OcrReply:
        reply = self._send("/v1/ocr", calls.form("document", document, fields))
        return OcrReply.model_validate_json(reply.content)

    def ocr_stream(self, document: File, **fields: Any) -> Iterator[OcrReply]:
        """A reply of one page for each page, as soon as it has been read."""
        form = calls.form("document", document, fields | {"stream": True})
        with closing(self._send("/v1/ocr", form, stream=True)) as reply:
            try:
                yield from filter(None, map(calls.page_event, reply.iter_lines()))
            except httpx.TransportError as error:
                raise self._calls.lost(error) from error

    def models(self) -> list[dict[str, Any]]:
        return list(self._send("/v1/models").json()["data"])

    def _send(self, path: str, form: Any = None, stream: bool = False) -> httpx.Response:
        for attempt in itertools.count():
            request = self._http.build_request("POST" if form else "GET", path, files=form)
            try:
                reply = self._http.send(request, stream=stream)
                if reply.is_success:
                    break
                reply.read()
                time.sleep(self._calls.pause(attempt, reply))
            except httpx.TransportError as error:
                time.sleep(self._calls.pause(attempt, error))
        self._calls.reached = True
        return reply

    def close(self) -> None:
        self._http.close()

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(AbstractAsyncContextManager["AsyncClient"]):
    """Client's `run`, `map` and `ocr`, for asyncio."""

    def __init__(self, url: str = DEFAULT_URL, api_key: str | None = None, retries: int = 6):
        self._calls = Calls(url, api_key, retries)
        self._http = httpx.AsyncClient(**self._calls.options)

    @overload
    async def run(self, task: str, image: File, **fields: Any) -> Prediction: ...
    @overload
    async def run(self, task: Tasks, image: File, **fields: Any) -> list[Prediction]: ...
    async def run(self, task: str | Tasks, image: File, **fields: Any) -> Any:
        form = await asyncio.to_thread(calls.tasks_form, task, image, fields)
        return calls.predictions(task, image, await self._send("/v1/tasks", form))

    def map(
        self, task: str | Tasks, images: Iterable[File], concurrency: int = 16, **fields: Any
    ) -> AsyncIterator[Any]:
        return in_order_async(lambda image: self.run(task, image, **fields), images, concurrency)

    async def ocr(self, document: File, **fields: Any) -> OcrReply:
        form = await asyncio.to_thread(calls.form, "document", document, fields)
        return OcrReply.model_validate_json((await self._send("/v1/ocr", form)).content)

    async def _send(self, path: str, form: Any) -> httpx.Response:
        for attempt in itertools.count():
            try:
                reply = await self._http.post(path, files=form)
                if reply.is_success:
                    break
                await asyncio.sleep(self._calls.pause(attempt, reply))
            except httpx.TransportError as error:
                await asyncio.sleep(self._calls.pause(attempt, error))
        self._calls.reached = True
        return reply

    async def close(self) -> None:
        await self._http.aclose()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
