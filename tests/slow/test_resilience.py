"""Load, faults, limits and access, on the real stack. The service has an API key."""

import io
import json
import os
import socket
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from playwright.sync_api import expect
from reportlab.pdfgen.canvas import Canvas

from benchmarks import soak
from benchmarks.meter import memory_mib
from tests.support import ROOT, data_url, ok, pdf_of, refusal, saved, serving, user
from tests.support.browser import choose, chromium, playground, run
from tests.support.faults import CORE, VICTIMS, kill, processes, redeploy, right
from tests.support.florence import picture
from tests.support.tools import eventually

KEY = "key-of-this-test"
LIMITS = {"queued_requests": 8, "seconds": 90, "decode_seconds": 6, "upload_bytes": 1_000_000}
CHAT = "/v1/chat/completions"
ENDLESS = {"messages": user(picture("red"), "<OD>"), "ignore_eos": True, "n": 16}


@pytest.fixture(scope="module")
def http(florence):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLMSERVE_API_KEY", KEY)
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        model = {"source": str(florence), "name": "generated"}
        model["engine"] = {"worker_cls": "tests.support.poison.Worker"}
        with serving(model, limits=LIMITS) as http:
            http.headers["Authorization"] = f"Bearer {KEY}"
            yield http


def head(path, length):
    lines = [f"POST {path} HTTP/1.1", "Host: a", f"Authorization: Bearer {KEY}"]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def busy(http, title=CORE):
    return processes(http.pid, title)[0].cpu_percent(0.5) > 20


def test_the_key_guards_all_but_health_and_the_static_pages(http):
    def status(method, path, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.request(
            method, http.base_url.join(path), headers=headers, trust_env=False
        ).status_code

    for path, methods in ok(http.get("/openapi.json"))["paths"].items():
        for method in methods:
            expected = 200 if path == "/health" else 401
            assert (status(method, path), status(method, path, "wrong")) == (expected, expected)
    assert {status("GET", path) for path in ("/", "/static/main.js", "/docs")} == {200}
    assert {status("POST", f"/playground/{name}") for name in ("pages", "html")} == {401}
    file = ok(http.post("/v1/files", files={"file": b"text"}))
    link = ok(http.get(f"/v1/files/{file['id']}/url"))["url"]
    assert (status("GET", link), status("GET", link.replace("expires=", "expires=1"))) == (200, 403)
    assert status("GET", link.partition("?")[0]) == status("DELETE", link) == 401


def test_the_playground_asks_for_the_key_and_never_shows_it(http):
    with chromium() as browser, playground(browser, http) as page:
        for asked, key in (("needs an API key", "wrong"), ("was refused", KEY)):
            expect(page.get_by_role("dialog")).to_contain_text(asked)
            page.keyboard.type(f"{key}\n")
        choose(page, saved(picture("red")), "generated", "caption")
        run(page)
        expect(page.locator(".text")).to_have_text("A red box.")
        assert "$VLMSERVE_API_KEY" in page.content() and KEY not in page.content()


def test_a_burst_is_refused_at_once_and_health_still_passes(http):
    before = [process.pid for title in VICTIMS for process in processes(http.pid, title)]
    with ThreadPoolExecutor(50) as pool:
        burst = [
            pool.submit(http.post, CHAT, json=ENDLESS | {"max_tokens": 100}) for _ in range(50)
        ]
        eventually(lambda: sum(call.done() for call in burst) >= 30)
        assert http.get("/health").status_code == 200
        assert not all(call.done() for call in burst)
        replies = [call.result() for call in burst]
    refused = [reply for reply in replies if reply.status_code != 200]
    assert 30 <= len(refused) <= 42
    assert all("queued_requests" in refusal(r, 429) and r.headers["retry-after"] for r in refused)
    assert before == [process.pid for title in VICTIMS for process in processes(http.pid, title)]


@pytest.mark.parametrize("kind", ["whole", "streamed", "document"])
def test_work_stops_when_the_caller_leaves(http, kind):
    path, body = CHAT, ENDLESS | {"stream": kind == "streamed"}
    if kind == "document":
        pdf = data_url(pdf_of(*[picture("red")] * 1500))
        path, body = "/v1/ocr", {"model": "generated", "document": {"document_url": pdf}}
    content = json.dumps(body).encode()
    with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
        connection.sendall(head(path, len(content)) + content)
        eventually(lambda: busy(http, ":Engine-") or busy(http))
    time.sleep(1.5)
    assert not busy(http) and not busy(http, ":Preprocess")


def huge_png():
    """Only the header of one."""
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\r"
        + header
        + struct.pack(">I", zlib.crc32(header))
        + b"\0\0\0\1IDAT"
    )


def test_limits_are_named_before_the_memory_is_spent(http):
    image, messages = data_url(picture("red")), user(picture("red"), "<OD>")
    long = {
        "model": "generated",
        "document": {"document_url": data_url(pdf_of(*[picture("red")] * 2001))},
    }
    before = memory_mib(http.pid)
    for limit, path, body in [
        ("image_pixels", "/v1/tasks", {"image": data_url(huge_png()), "task": "detect"}),
        ("tasks", "/v1/tasks", {"image": image, "tasks": ["detect"] * 33}),
        ("pages", "/v1/ocr", long),
        ("choices", CHAT, {"messages": messages, "n": 10**9}),
        ("images", CHAT, {"messages": user(*[picture("red")] * 33)}),
        ("json_depth", CHAT, b"[" * 70 + b"]" * 70),
        ("json_depth", CHAT, b"[" * 100_000),
        ("json_values", CHAT, b"[" + b"{}," * 3_000_000 + b"{}]"),
    ]:
        content = body if isinstance(body, bytes) else json.dumps(body)
        assert f"limits.{limit}" in refusal(http.post(path, content=content), 413)
    assert "limits.upload_bytes" in refusal(
        http.post("/v1/files", files={"file": bytes(2**20)}), 413
    )
    with socket.create_connection(
        (http.base_url.host, http.base_url.port), timeout=30
    ) as connection:
        connection.sendall(head("/v1/ocr", 2**30))  # and no body
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert memory_mib(http.pid) - before < 200


def test_memory_levels_off_over_distinct_images(http):
    soak.send(http, ["generated"], range(100))
    warm = memory_mib(http.pid)
    soak.send(http, ["generated"], range(100, 400))  # 500 MiB of pixels, if any were kept
    assert memory_mib(http.pid) < warm * 1.05


def test_no_request_that_the_schema_suggests_gets_a_500(http):
    schema = schemathesis.openapi.from_dict(ok(http.get("/openapi.json")))
    schema.config.update(base_url=str(http.base_url))
    for operation in (found.ok() for found in schema.get_all_operations()):
        modes = [
            operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
        ]

        @settings(max_examples=25, suppress_health_check=list(HealthCheck))
        @given(modes[0] | modes[1] if operation.body else modes[0])
        def call(case):
            reply = case.call(headers={"Authorization": f"Bearer {KEY}"})
            assert reply.status_code < 500, reply.text

        call()


def test_logs_hold_no_secret_and_nothing_of_a_caller(http):
    file = ok(http.post("/v1/files", files={"file": ("name-of-a-file", saved(picture("red")))}))
    link = ok(http.get(f"/v1/files/{file['id']}/url"))["url"]
    assert http.get(link).status_code == 200
    assert http.get(f"/nowhere/{file['id']}?private-query").status_code == 404
    ok(http.post("/v1/tasks", json={"image": link, "task": "find", "text": "words-of-a-prompt"}))
    refusal(http.post(CHAT, json={"messages": user(picture("red"), "<OD>words-of-a-prompt")}))
    refusal(
        http.post("/v1/tasks", json={"image": "http://127.0.0.1:9/a?private-query", "task": "ocr"})
    )
    assert right(http, 2)
    time.sleep(1)
    home = Path(psutil.Process(http.pid).environ()["HOME"])
    logs = {
        p: p.read_text(errors="replace")
        for p in home.glob("ray/session_latest/logs/**/*")
        if p.is_file()
    }
    assert any("proxy" in path.name for path in logs)
    private = [
        KEY,
        file["id"],
        "vlmserve_signature",
        "private-query",
        "words-of-a-prompt",
        "A red box",
        "base64,",
        "name-of-a-file",
    ]
    assert [
        (text, path.name) for text in private for path, log in logs.items() if text in log
    ] == []


@pytest.mark.parametrize("victim", [CORE, ":Preprocess", ":Postprocess", ":Engine-"])
def test_a_killed_process_is_replaced_and_its_requests_are_answered(http, victim):
    """But a stream that has begun cannot start again, so with its engine it ends in an error."""
    (core,), engine = processes(http.pid, CORE), victim in (CORE, ":Engine-")
    with ThreadPoolExecutor(5) as pool, ExitStack() as stack:
        answers = [pool.submit(right, http, n) for n in range(30) if n % 5 != 3]
        answers[0].result()
        if engine:
            reply = stack.enter_context(http.stream("POST", CHAT, json=ENDLESS | {"stream": True}))
            lines = filter(None, reply.iter_lines())
            next(lines)
        kill(http.pid, victim)
        if engine:
            *_, error, done = (line.removeprefix("data: ") for line in lines)
            assert (json.loads(error)["error"]["code"], done) == ("unavailable", "[DONE]")
            eventually(lambda: http.get("/health").status_code == 503)
        assert all(answer.result() for answer in answers)
    eventually(lambda: http.get("/health").status_code == 200)
    if engine:
        assert not core.is_running() or core.status() == psutil.STATUS_ZOMBIE


def test_a_request_that_crashes_an_engine_gets_no_second_one(http):
    body = ENDLESS | {"n": 1, "max_tokens": 1000}
    with ThreadPoolExecutor(1) as pool:
        bystander = pool.submit(http.post, CHAT, json=body)
        eventually(lambda: busy(http))
        reply = http.post(CHAT, json=body | {"seed": 666})
        assert "not tried again" in refusal(reply, 500)
        assert reply.json()["error"]["code"] == "engine_crashed"
        assert not bystander.done()  # so the refusal did not wait for another engine
        assert ok(bystander.result())["usage"]["completion_tokens"] == 1000


def test_a_file_that_hangs_its_decoder_fails_alone(http):
    replica = processes(http.pid, ":Preprocess")[0]
    with ThreadPoolExecutor(2) as pool:
        stuck = pool.submit(
            http.post, "/v1/tasks", json={"image": data_url(endless_pdf()), "task": "ocr"}
        )
        eventually(lambda: busy(http, ":Preprocess"))
        bystander = pool.submit(right, http, 1)
        eventually(lambda: not replica.is_running())
        assert bystander.result()
        (replacement,) = processes(http.pid, ":Preprocess")
        assert "limits.decode_seconds" in refusal(stuck.result())
    assert replacement.is_running()


def endless_pdf():
    """A valid page that takes many minutes to draw: it shades the whole page, over and over."""
    canvas = Canvas(file := io.BytesIO(), (1400, 1400))
    canvas.setFillAlpha(0.5)
    for _ in range(50_000):
        canvas.circle(700, 700, 700, stroke=0, fill=1)
    canvas.save()
    return file.getvalue()


def test_a_redeploy_drains_and_no_header_lifts_the_new_deadline(http):
    file = json.loads(Path(psutil.Process(http.pid).environ()["HOME"], "serve.json").read_text())
    file["applications"][0]["args"]["limits"] = {"seconds": 2}
    assert right(http)
    (old,) = processes(http.pid, ":Ingress")
    with http.stream("POST", CHAT, json=ENDLESS | {"stream": True, "n": 1}) as reply:
        lines = filter(None, reply.iter_lines())
        next(lines)
        (core,) = processes(http.pid, CORE)
        core.suspend()  # so that the answer is still being written when the new config arrives
        redeploy(http.pid, file)
        eventually(lambda: len(processes(http.pid, ":Ingress")) > 1)
        core.resume()
        *_, last, _ = lines
    assert json.loads(last.removeprefix("data: "))["choices"][0]["finish_reason"] == "length"
    eventually(lambda: not old.is_running() and http.get("/health").status_code == 200)
    headers = {"x-request-timeout-seconds": "0", "x-request-disconnect-disabled": "?1"}
    assert "limits.seconds" in refusal(http.post(CHAT, json=ENDLESS, headers=headers), 504)
    eventually(lambda: not busy(http), seconds=1)
