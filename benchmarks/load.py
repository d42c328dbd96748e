"""Distinct inputs, and a closed-loop HTTP load that times each request to its parsed reply."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import numpy as np
from PIL import Image, ImageDraw

from benchmarks.meter import Use, metered
from tests.support import saved

Body = dict[str, Any]
WORDS = "the of rain harbour report station wind month table figure result method value".split()  # noqa: SIM905


@dataclass(frozen=True)
class Figures:
    per_second: float
    p50_ms: float
    p99_ms: float
    cpu_seconds: float  # for each request
    peak_mib: float

    @classmethod
    def of(cls, latencies: Sequence[float], use: Use, units: int = 1) -> "Figures":
        p50, p99 = np.percentile(latencies, [50, 99]) * 1000
        count = len(latencies)
        return cls(units * count / use.seconds, p50, p99, use.cpu_seconds / count, use.peak_mib)


def photo(seed: int) -> bytes:
    coarse = np.random.default_rng(seed).integers(0, 256, (30, 40, 3), dtype=np.uint8)
    return saved(Image.fromarray(coarse).resize((640, 480)), "JPEG", quality=90)


def page(seed: int, size: tuple[int, int] = (1275, 1650)) -> bytes:
    """Full of text, so that no part of it is blank."""
    random, image = np.random.default_rng(seed), Image.new("RGB", size, "white")
    lines = (" ".join(random.choice(WORDS, size[0] // 72)) for _ in range(size[1] // 30))
    ImageDraw.Draw(image).multiline_text((90, 90), "\n".join(lines), "black", font_size=22)
    return saved(image, "JPEG", quality=90)


def load(
    url: str,
    pid: int,
    requests: Sequence[Sequence[Body]],
    concurrency: int,
    check: Callable[[Any], None],
) -> tuple[list[float], Use]:
    """Each request is a few bodies, sent in turn. A stream's latency is that of its first token."""
    encoded = iter(
        [[(json.dumps(b).encode(), b.get("stream")) for b in bodies] for bodies in requests]
    )
    latencies: list[float] = []

    async def caller(session: aiohttp.ClientSession) -> None:
        for bodies in encoded:
            start, first = time.perf_counter(), None
            for content, streamed in bodies:
                async with session.post(url, data=content) as reply:
                    assert reply.status == 200, await reply.text()
                    if not streamed:
                        check(await reply.json())
                        continue
                    async for line in reply.content:
                        if line.startswith(b"data: {"):
                            chunk = json.loads(line[6:])
                            if (
                                not first
                                and chunk["choices"]
                                and chunk["choices"][0]["delta"].get("content")
                            ):
                                first = time.perf_counter()
                    check(chunk)
            latencies.append((first or time.perf_counter()) - start)

    async def callers() -> None:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            headers={"Content-Type": "application/json"},
        ) as session:
            await asyncio.gather(*map(caller, itertools.repeat(session, concurrency)))

    with metered(pid) as use:
        asyncio.run(callers())
    return latencies, use
