"""Access, admission, deadlines, uploads and decoder crashes, each by itself."""

import asyncio
import os
import time

import httpx
import pytest
from starlette.responses import Response

from vlmserve.deployments.config import Limits
from vlmserve.deployments.http.middleware.access import refuse
from vlmserve.deployments.http.middleware.admission import Admission
from vlmserve.deployments.pipeline.retries import patiently
from vlmserve.deployments.stages.decoders import Decoders
from vlmserve.deployments.stages.uploads import SIGNED_LINK, Store
from vlmserve.protocol.errors import ServeError


def scope(client="127.0.0.1", path="/v1/models", **headers):
    headers = {"host": "localhost:8000"} | {k.replace("_", "-"): v for k, v in headers.items()}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {
        "method": "GET",
        "path": path,
        "query_string": b"",
        "client": (client, 1),
        "headers": encoded,
    }


@pytest.mark.parametrize(
    "caller",
    [
        scope(),
        scope("::1", host="[::1]:8000"),
        scope(origin="http://localhost:8000"),
        scope("10.0.0.1", "/health"),
    ],
)
def test_without_a_key_this_machine_is_served(caller):
    assert refuse(caller, None) is None


@pytest.mark.parametrize(
    "caller",
    [
        scope("10.0.0.1"),
        scope(x_forwarded_for="10.0.0.1"),
        scope(forwarded="for=10.0.0.1"),
        scope(host="rebound.example:8000"),
        scope(host="127.0.0.1.example"),
        scope(origin="http://localhost:3000"),
        scope(origin="null"),
    ],
)
def test_without_a_key_others_are_told_how_to_set_one(caller):
    error = refuse(caller, None)
    assert (error.status, "VLMSERVE_API_KEY" in error.message) == (403, True)


def test_with_a_key_only_the_key_counts():
    assert refuse(scope("10.0.0.1", authorization="bearer clé"), "clé") is None
    for header in ("", "Bearer", "Bearer cl", "Basic clé"):
        assert refuse(scope(authorization=header), "clé").status == 401


def test_bytes_in_flight_are_bounded_and_given_back():
    async def scenario():
        release = asyncio.Event()

        async def app(scope, receive, send):
            await release.wait()
            await Response()(scope, receive, send)

        transport = httpx.ASGITransport(
            Admission(app, Limits(queued_bytes=100), lambda *held: None)
        )
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            first = asyncio.create_task(client.post("/v1/ocr", content=bytes(80)))
            await asyncio.sleep(0.01)
            refused = await client.post("/v1/ocr", content=bytes(80))
            release.set()
            return refused, await first, await client.post("/v1/ocr", content=bytes(80))

    refused, *served = asyncio.run(scenario())
    assert (refused.status_code, refused.json()["object"], refused.headers["retry-after"]) == (
        429,
        "error",
        "1",
    )
    assert [reply.status_code for reply in served] == [200, 200]


def test_the_deadline_cancels_the_work():
    async def scenario():
        work = asyncio.create_task(asyncio.sleep(60))
        with pytest.raises(ServeError, match=r"limits\.seconds"):
            await patiently(lambda _: work, asyncio.get_running_loop().time() + 0.01)
        return work.cancelled()

    assert asyncio.run(scenario())


def test_a_file_that_crashes_its_decoder_is_named_and_spares_the_caller():
    async def scenario():
        decoders = Decoders(seconds=60)
        await decoders.trial(int, "an ordinary error")
        with pytest.raises(ServeError, match="crashes its decoder"):
            await decoders.trial(os.abort)

    asyncio.run(scenario())


def test_uploads_are_bounded_and_expire(monkeypatch):
    async def scenario():
        store, now = Store(Limits(upload_bytes=10_000)), time.time()
        file = await store.add(bytes(6000), "a.pdf", hours=2)
        link = SIGNED_LINK.fullmatch(f"http://any/{await store.link(file['id'], hours=1)}").groups()
        assert await store.read_signed(*link) == bytes(6000)
        with pytest.raises(ServeError, match="upload_bytes"):
            await store.add(bytes(6000), "b.pdf", None)
        monkeypatch.setattr(time, "time", lambda: now + 5000)
        with pytest.raises(ServeError, match="expired"):
            await store.read_signed(*link)
        monkeypatch.setattr(time, "time", lambda: now + 8000)
        with pytest.raises(ServeError, match="expired"):
            await store.read(file["id"])
        await store.add(bytes(6000), "b.pdf", None)
        assert len(store.files) == 1

    asyncio.run(scenario())
