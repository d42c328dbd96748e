"""Us and each peer in turn, on the same distinct inputs, with forced answer lengths."""

import ctypes
import io
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from PIL import Image

from benchmarks import peers
from benchmarks.load import Body, Figures, load, page, photo
from benchmarks.meter import metered
from benchmarks.peers import GPU
from processors import documents, images
from processors.families.docling import CONVERT
from processors.families.dots import LAYOUT
from processors.messages import Chat
from tests.support import DOCLING, data_url, family_at, florence, user
from vlmserve import servefile
from vlmserve.service import running

CHAT = "/v1/chat/completions"
DUMMY = {"load_format": "dummy"} if GPU else {}
# How stock vLLM can be set up. Each is run, and the best counts.
STOCK = (
    {f"{n} API processes": (["--load-format", "dummy"], n) for n in (4, 8, 12)}
    if GPU
    else {"eager": (["--enforce-eager"], 1), "compiled": ([], 1)}
)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
Server = tuple[str, int]


@dataclass(frozen=True)
class Row:
    work: str
    ours: Figures
    peers: dict[str, Figures]

    @property
    def best(self) -> tuple[str, Figures]:
        return max(self.peers.items(), key=lambda peer: peer[1].per_second)

    @property
    def ratios(self) -> dict[str, float]:
        """Above 1, we are ahead."""
        ours, peer = asdict(self.ours), asdict(self.best[1])
        return {k: ours[k] / peer[k] if k == "per_second" else peer[k] / ours[k] for k in ours}


@contextmanager
def ours(config: str, source: str) -> Iterator[Server]:
    """The shipped config, with only the source of the weights changed."""
    file = servefile.compose(config, [], port=0)
    servefile.args_of(file)["models"][0].update(source=source, engine=DUMMY)
    with running(file) as service:
        yield service.url, service.process.pid


def forced(model: str, messages: Any, tokens: int) -> Body:
    return {
        "model": model,
        "messages": messages,
        "temperature": 0,
        "max_tokens": tokens,
        "ignore_eos": True,
    }


def measure(server: Server, bodies: list[Body], concurrency: int, units: int = 1) -> Figures:
    """The first `concurrency` bodies warm up."""

    def check(reply: Any) -> None:
        assert reply["usage"]["completion_tokens"] == bodies[0]["max_tokens"]

    send = partial(load, server[0] + CHAT, server[1], concurrency=concurrency, check=check)
    send([[body] for body in bodies[:concurrency]])
    return Figures.of(*send([[body] for body in bodies[concurrency:]]), units)


def florence_rows(size: str) -> Iterator[Row]:
    batches, in_flight, count = ((32, 64, 128), 256, 1792) if GPU else ((4, 16), 16, 32)
    singles, files = (
        [photo(n) for n in range(9)],
        [photo(100 + n) for n in range(in_flight + count)],
    )
    with tempfile.TemporaryDirectory() as folder:
        florence.save_native(florence.full_size(size), Path(folder))
        with ours("florence", folder) as server:
            one, many = (
                [forced(folder, user(f, "<OD>"), 64) for f in fs] for fs in (singles, files)
            )
            latency, throughput = measure(server, one, 1), measure(server, many, in_flight)
            yield three_tasks(server, size)
        text = florence.TOKENIZER.encode(florence.PROMPTS["<OD>"]).ids
        prompt = [florence.IMAGE_ID] * 577 + [0, *text, 2]

        def theirs(files: list[bytes], batch: int) -> Figures:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(
                    peers.florence_in_transformers, folder, files, prompt, batch, 64
                ).result()

        yield Row(
            f"Florence-2-{size}, one at a time", latency, {"transformers": theirs(singles, 1)}
        )
        tried = {f"transformers, batch {n}": theirs(files[in_flight - n :], n) for n in batches}
        yield Row(f"Florence-2-{size}, {in_flight} in flight", throughput, tried)


def three_tasks(server: Server, size: str) -> Row:
    """Apart, each task gets an image of its own, or the tower's cache would answer for it."""
    tasks = ["detect", "caption", "ocr"]

    def body(seed: int, tasks: list[str]) -> Body:
        return {"image": data_url(photo(10_000 + seed)), "tasks": tasks, "max_tokens": 64}

    def check(reply: Any) -> None:
        assert {result["finish_reason"] for result in reply["results"]} == {"length"}

    def timed(requests: list[list[Body]]) -> Figures:
        return Figures.of(*load(f"{server[0]}/v1/tasks", server[1], requests, 1, check))

    together = timed([[body(n, tasks)] for n in range(4)])
    apart = timed([[body(10 * n + i, [task]) for i, task in enumerate(tasks)] for n in range(1, 5)])
    return Row(f"Florence-2-{size}, three tasks", together, {"our three requests": apart})


def against_stock(
    work: str, config: str, source: str, run: Callable[[Server], Figures], *flags: str
) -> Iterator[Row]:
    with ours(config, source) as server:
        figures = run(server)
    tried = {}
    for name, (more, api_processes) in STOCK.items():
        with peers.vllm_serve(source, *flags, *more, api_processes=api_processes) as server:
            tried[f"vllm serve, {name}"] = run(server)
    yield Row(work, figures, tried)


def docling_rows() -> Iterator[Row]:
    in_flight, count = (128, 512) if GPU else (4, 4)
    bodies = [forced(DOCLING, user(page(n), CONVERT), 512) for n in range(in_flight + count)]
    run = partial(measure, bodies=bodies, concurrency=in_flight)
    return against_stock(f"granite-docling, {in_flight} in flight", "docling", DOCLING, run)


def dots_rows() -> Iterator[Row]:
    source, in_flight = "rednote-hilab/dots.ocr", 64
    bodies = [
        forced(source, user(page(n, (1700, 2200)), LAYOUT), 2000) for n in range(3 * in_flight)
    ]
    run = partial(measure, bodies=bodies, concurrency=in_flight)
    flags = "--trust-remote-code", "--chat-template-content-format", "string"
    return against_stock(f"dots.ocr, {in_flight} in flight", "dots-ocr", source, run, *flags)


def chat_rows() -> Iterator[Row]:
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"
    stream = {"stream": True, "stream_options": {"include_usage": True}}
    bodies = [forced(source, user(f"{n}: tell me a long story."), 128) | stream for n in range(11)]
    run = partial(measure, bodies=bodies, concurrency=1, units=128)
    return against_stock("Streamed chat: tokens, and the first one", "qwen", source, run)


def preprocessing_rows() -> Iterator[Row]:
    from transformers import AutoProcessor

    family = family_at(DOCLING)
    processor = AutoProcessor.from_pretrained(family.checkpoint.folder)
    text = processor.apply_chat_template(
        Chat.about_image(CONVERT).messages, add_generation_prompt=True
    )

    def our_way(file: bytes) -> None:
        image, _ = documents.only_page(file, 10**9)
        images.is_blank(image)
        family.build_prompt(Chat.about_image(CONVERT), [family.preprocess(image)])

    def their_way(file: bytes) -> None:
        processor(text=text, images=[Image.open(io.BytesIO(file))], return_tensors="pt")

    def timed(way: Callable[[bytes], None]) -> Figures:
        way(files[0])
        latencies = []
        with metered(os.getpid()) as use:
            for file in files[1:]:
                start = time.perf_counter()
                way(file)
                latencies.append(time.perf_counter() - start)
        return Figures.of(latencies, use)

    files, threads = [page(n) for n in range(41)], torch.get_num_threads()
    torch.set_num_threads(1)  # at which transformers spends the least CPU time
    figures, tried = timed(our_way), {"transformers": timed(their_way)}
    # Over half of its time goes to fresh memory, unless glibc is told to keep what is freed.
    for option in (M_MMAP_THRESHOLD, M_TRIM_THRESHOLD):
        ctypes.CDLL(None).mallopt(option, 2**30)
    tried["transformers, with malloc tuned"] = timed(their_way)
    row = Row("Preprocessing a page", figures, tried)
    torch.set_num_threads(threads)
    yield row


WORK: dict[str, Callable[[], Iterator[Row]]] = {
    "preprocessing": preprocessing_rows,
    "florence-base": partial(florence_rows, "base"),
    "docling": docling_rows,
    "chat": chat_rows,
}
if GPU:
    WORK |= {"florence-large": partial(florence_rows, "large"), "dots": dots_rows}


def main(
    only: Annotated[list[str] | None, typer.Argument(help=f"Some of: {', '.join(WORK)}.")] = None,
    output: Path = Path("speed.json"),
) -> None:
    print(
        "| Work | Who | Per second | p50 ms | p99 ms | CPU s each | Peak MiB |\n" + "|---" * 7 + "|"
    )
    report = []
    for row in (row for name in only or WORK for row in WORK[name]()):
        for who, figures in (("vlmserve", row.ours), *row.peers.items()):
            cells = "{:.3g} | {:,.0f} | {:,.0f} | {:.3g} | {:,.0f}".format(
                *asdict(figures).values()
            )
            print(f"| {row.work} | {who} | {cells} |")
        ratios = " | ".join(f"{ratio:.2f}x" for ratio in row.ratios.values())
        print(f"| {row.work} | ratio to the best | {ratios} |", flush=True)
        report.append(asdict(row) | {"best_peer": row.best[0], "ratios": row.ratios})
        device = torch.cuda.get_device_name() if GPU else f"{os.cpu_count()} CPU cores"
        output.write_text(json.dumps({"device": device, "rows": report}, indent=1))


if __name__ == "__main__":
    typer.run(main)
