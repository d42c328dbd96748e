"""Every route and command, on small and large inputs. The models are tiny, so the rest shows."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from PIL import Image

from benchmarks.load import page, photo
from tests.support import florence, model_at, pdf_of, qwen, saved, scripted, serving, user
from vlmserve.client.drawing import draw
from vlmserve.processors.messages import Completion, Frame
from vlmserve.protocol.tasks import Result, Size

Rows = Iterator[tuple[str, Callable[[], Any]]]


def large_photo() -> Image.Image:
    coarse = np.random.default_rng(0).integers(0, 256, (750, 1000, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((8160, 6120))


def routes(http: httpx.Client) -> Rows:
    def post(path: str, **request: Any) -> Callable[[], Any]:
        return lambda: http.post(path, **request).raise_for_status()

    def task(file: bytes) -> Callable[[], Any]:
        return post("/v1/tasks", files={"image": file}, data={"task": "detect", "max_tokens": 8})

    def read(file: bytes, model: str, **fields: Any) -> Callable[[], Any]:
        return post("/v1/ocr", files={"document": file}, data={"model": model, **fields})

    exif, large = Image.Exif(), large_photo()
    exif[0x0112] = 6
    jpeg = saved(large, "JPEG", quality=90, exif=exif)
    for path in ("/", "/health", "/v1/models", "/metrics"):
        yield f"GET {path}", partial(http.get, path)
    yield "Task, 640 x 480 JPEG", task(photo(0))
    yield f"Task, turned 50-megapixel JPEG of {len(jpeg) // 10**6} MB", task(jpeg)
    body = json.dumps({"messages": user(jpeg, "<OD>"), "max_tokens": 8})
    yield "The same in chat, as base64", post("/v1/chat/completions", content=body)
    yield "The same as a document", read(jpeg, "florence", max_tokens=8)
    yield (
        "The same in the playground's preview",
        post("/playground/pages", files={"document": jpeg}),
    )
    yield "The same, uploaded", post("/v1/files", files={"file": jpeg})
    yield "Document, one Letter page", read(page(0), "florence", max_tokens=8)
    blank = Image.new("RGB", (1700, 2200), "white")
    yield "Document, 50 blank Letter pages", read(pdf_of(*[blank] * 50), "florence")
    yield "Tokenize 200 kB", post("/tokenize", json={"model": "qwen", "prompt": "wind " * 40_000})
    long = {"model": "qwen", "messages": user("Hi"), "max_tokens": 2000, "ignore_eos": True}
    yield "Chat, 2,000 tokens", post("/v1/chat/completions", json=long)
    yield "The same, streamed", post("/v1/chat/completions", json=long | {"stream": True})


def commands(url: str, folder: Path) -> Rows:
    def python(*args: Any) -> Callable[[], Any]:
        return partial(subprocess.run, [sys.executable, *args], check=True, capture_output=True)

    folder.mkdir()
    for n in range(50):
        (folder / f"{n}.jpg").write_bytes(
            saved(florence.picture("red").resize((640, 480 + n)), "JPEG")
        )
    yield "Importing the client", python("-c", "from vlmserve import Client")
    yield "`vlmserve --help`", python("-m", "vlmserve", "--help")
    yield (
        "`vlmserve run`, 50 photos",
        python("-m", "vlmserve", "run", "detect", folder, "--url", url),
    )


def many_boxes(folder: Path) -> Rows:
    """No small model writes this many, so the parsers are called directly."""
    model, frame = model_at(folder), Frame(size := Size(width=4000, height=3000))
    raw = "".join(
        f"car<loc_{n % 900}><loc_{n // 2}><loc_{n % 900 + 50}><loc_600>" for n in range(1000)
    )
    call = model.tasks.call("detect")
    parse = partial(model.tasks.parse, call, Completion(call, scripted(raw, -0.1), "stop"), frame)
    regions = parse().regions
    assert len(regions) == 1000
    yield "Parsing 1,000 boxes", parse
    result = Result(
        task="", text=None, regions=regions, finish_reason="stop", partial=False, raw=""
    )
    yield (
        "Drawing them on 12 megapixels",
        partial(draw, Image.new("RGB", (4000, 3000)), size, [result]),
    )


def report(rows: Rows) -> None:
    for name, work in rows:
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
        print(f"| {name} | {statistics.median(seconds) * 1000:,.0f} |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        eyes, words = florence.save_microsoft(florence.trained(), Path(name, "a")), Path(name, "b")
        words.mkdir()
        qwen.save(words)
        print("| Work | ms |\n|---|---|")
        start = time.perf_counter()
        models = {"source": str(eyes), "name": "florence"}, {"source": str(words), "name": "qwen"}
        with serving(*models, verbose=False) as http:
            print(f"| Start, with two models | {(time.perf_counter() - start) * 1000:,.0f} |")
            report(routes(http))
            report(commands(str(http.base_url), Path(name, "photos")))
        report(many_boxes(eyes))


if __name__ == "__main__":
    main()
