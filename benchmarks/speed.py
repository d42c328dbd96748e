"""Us and each peer in turn and repeatedly, on the same distinct inputs and answer lengths."""

import ctypes
import io
import itertools
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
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
from benchmarks.rounds import Effort, Row
from tests.support import DOCLING, data_url, florence, model_at, user
from tests.support.vllm_serve import vllm_serve
from vlmserve.cli import servefile
from vlmserve.cli.service import running
from vlmserve.processors.families.docling.family import CONVERT
from vlmserve.processors.families.dots.family import LAYOUT
from vlmserve.processors.inputs import images
from vlmserve.processors.inputs.files import only_page
from vlmserve.processors.messages import Chat

CHAT = "/v1/chat/completions"
DUMMY = {"load_format": "dummy"} if GPU else {}
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
Server = tuple[str, int]


@contextmanager
def ours(config: str, source: str, share: float = 0.5) -> Iterator[Server]:
    """The shipped config, with other weights, and part of a card left for the peer."""
    file = servefile.compose(config, [], port=0)
    servefile.args_of(file)["models"][0].update(source=source, engine=DUMMY, gpu_share=share)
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


def inputs(make: Callable[[int], bytes], count: int, first: int) -> list[bytes]:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        return list(pool.map(make, range(first, first + count), chunksize=16))


def florence_rows(size: str, effort: Effort) -> Iterator[Row]:
    batches, in_flight, count = effort.of(
        ((64, 128, 256), 256, 1024), ((4, 16), 16, 32), ((2,), 2, 2)
    )
    tokens, singles = effort.of((64, 9), (64, 9), (4, 2))
    text = florence.TOKENIZER.encode(florence.PROMPTS["<OD>"]).ids
    prompt = [florence.IMAGE_ID] * 577 + [0, *text, 2]
    many = [inputs(photo, in_flight + count, 10_000 * n + 100) for n in range(effort.rounds)]
    few = [inputs(photo, singles, 10_000 * n) for n in range(effort.rounds)]
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer,
    ):

        def we(files: list[list[bytes]], callers: int, number: int) -> Figures:
            bodies = [forced(folder, user(file, "<OD>"), tokens) for file in files[number]]
            return measure(server, bodies, callers)

        def they(files: list[bytes], batch: int) -> Figures:
            work = peers.florence_in_transformers
            return peer.submit(work, folder, files, prompt, batch, tokens).result()

        florence.save_native(florence.full_size(size), Path(folder))
        with ours("florence", folder, 0.35) as server:  # the peer's large batches need the rest
            speeds = {}
            for batch in batches:
                with suppress(torch.OutOfMemoryError):
                    speeds[batch] = they(many[0][: 2 * batch], batch).per_second
            best = max(speeds, key=speeds.__getitem__)
            yield Row.alternating(
                f"Florence-2-{size}, {in_flight} in flight",
                partial(we, many, in_flight),
                f"transformers, batch {best}",
                lambda number: they(many[number][in_flight - best :], best),
                effort.rounds,
            )
            yield Row.alternating(
                f"Florence-2-{size}, one at a time",
                partial(we, few, 1),
                "transformers",
                lambda number: they(few[number], 1),
                effort.rounds,
            )
            yield three_tasks(server, size, tokens, effort)


def three_tasks(server: Server, size: str, tokens: int, effort: Effort) -> Row:
    """Apart, each task gets an image of its own, or the tower's cache would answer for it."""
    seeds = itertools.count(10**6)

    def check(reply: Any) -> None:
        assert {result["finish_reason"] for result in reply["results"]} == {"length"}

    def timed(groups: list[list[str]], number: int) -> Figures:
        requests = [
            [
                {"image": data_url(photo(next(seeds))), "tasks": g, "max_tokens": tokens}
                for g in groups
            ]
            for _ in range(effort.of(4, 4, 1))
        ]
        return Figures.of(*load(f"{server[0]}/v1/tasks", server[1], requests, 1, check))

    tasks = ["detect", "caption", "ocr"]
    together, apart = partial(timed, [tasks]), partial(timed, [[task] for task in tasks])
    work = f"Florence-2-{size}, three tasks"
    return Row.alternating(work, together, "our three requests", apart, effort.rounds)


def against_stock(
    work: str,
    config: str,
    source: str,
    bodies: Callable[[int], list[Body]],
    run: Callable[[Server, list[Body]], Figures],
    effort: Effort,
    *flags: str,
) -> Iterator[Row]:
    """Both stay up, and each is idle while the other is measured. Neither sees an input twice."""
    rows = []
    with ours(config, source) as our_server:
        for setup, (name, more) in enumerate(effort.stock.items()):
            sent = [bodies(setup * effort.rounds + number) for number in range(effort.rounds)]
            with vllm_serve(source, *flags, *more) as their_server:
                we, they = (
                    lambda number, server=server, sent=sent: run(server, sent[number])
                    for server in (our_server, their_server)
                )
                rows.append(Row.alternating(work, we, f"vllm serve, {name}", they, effort.rounds))
    yield max(rows, key=lambda row: row.theirs.per_second)


def docling_rows(effort: Effort) -> Iterator[Row]:
    in_flight, count, tokens = effort.of((128, 384, 512), (4, 4, 512), (1, 1, 4))

    def bodies(number: int) -> list[Body]:
        files = inputs(page, in_flight + count, 10_000 * number)
        return [forced(DOCLING, user(file, CONVERT), tokens) for file in files]

    work, run = f"granite-docling, {in_flight} in flight", partial(measure, concurrency=in_flight)
    return against_stock(work, "docling", DOCLING, bodies, run, effort)


def dots_rows(effort: Effort) -> Iterator[Row]:
    source, in_flight = "rednote-hilab/dots.ocr", 64

    def bodies(number: int) -> list[Body]:
        files = inputs(partial(page, size=(1700, 2200)), 3 * in_flight, 10_000 * number)
        return [forced(source, user(file, LAYOUT), 2000) for file in files]

    work, run = f"dots.ocr, {in_flight} in flight", partial(measure, concurrency=in_flight)
    flags = "--trust-remote-code", "--chat-template-content-format", "string"
    return against_stock(work, "dots-ocr", source, bodies, run, effort, *flags)


def chat_rows(effort: Effort) -> Iterator[Row]:
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"
    stream = {"stream": True, "stream_options": {"include_usage": True}}

    def bodies(number: int) -> list[Body]:
        texts = (f"{100 * number + n}: tell me a long story." for n in range(11))
        return [forced(source, user(text), 128) | stream for text in texts]

    work, run = (
        "Streamed chat: tokens, and the first one",
        partial(measure, concurrency=1, units=128),
    )
    return against_stock(work, "qwen", source, bodies, run, effort)


def preprocessing_rows(effort: Effort) -> Iterator[Row]:
    from transformers import AutoProcessor

    model = model_at(DOCLING)
    processor = AutoProcessor.from_pretrained(model.spec.checkpoint.folder)
    text = processor.apply_chat_template(
        Chat.about_image(CONVERT).messages, add_generation_prompt=True
    )

    def our_way(file: bytes) -> None:
        image, _ = only_page(file, 10**9)
        images.is_blank(image)
        model.prompter.build(Chat.about_image(CONVERT), [model.prompter.pixels(image)])

    def their_way(file: bytes) -> None:
        processor(text=text, images=[Image.open(io.BytesIO(file))], return_tensors="pt")

    def timed(way: Callable[[bytes], None], number: int) -> Figures:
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
    # Over half of its time goes to fresh memory, unless glibc is told to keep what is freed.
    for option in (M_MMAP_THRESHOLD, M_TRIM_THRESHOLD):
        ctypes.CDLL(None).mallopt(option, 2**30)
    we, they = partial(timed, our_way), partial(timed, their_way)
    row = Row.alternating(
        "Preprocessing a page", we, "transformers, malloc tuned", they, effort.rounds
    )
    torch.set_num_threads(threads)
    yield row


WORK: dict[str, Callable[[Effort], Iterator[Row]]] = {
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
    rounds: int = 3,
    rehearsal: Annotated[bool, typer.Option(help="A few short answers: no figure counts.")] = False,
    api_processes: Annotated[int, typer.Option(help="Of `vllm serve`, on a GPU.")] = max(
        1, 3 * len(os.sched_getaffinity(0)) // 4
    ),
) -> None:
    print("| Work | Who | Per second | p50 ms | p99 ms | CPU s each | Peak MiB |")
    print("|---" * 7 + "|")
    report, effort = [], Effort(rounds, rehearsal, api_processes)
    for row in (row for name in only or WORK for row in WORK[name](effort)):
        for who, figures in (("vlmserve", row.ours), (row.peer, row.theirs)):
            cells = "{:.3g} | {:,.0f} | {:,.0f} | {:.3g} | {:,.0f}".format(
                *asdict(figures).values()
            )
            print(f"| {row.work} | {who} | {cells} |")
        ratios = " | ".join(f"{ratio:.2f}x" for ratio in row.ratios.values())
        spread = f"{min(row.each_round):.2f}x to {max(row.each_round):.2f}x"
        print(f"| {row.work} | ratio ({spread}) | {ratios} |", flush=True)
        report.append(asdict(row) | {"ratios": row.ratios})
        output.write_text(json.dumps({"device": peers.device(), "rows": report}, indent=1))


if __name__ == "__main__":
    typer.run(main)
