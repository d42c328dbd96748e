"""Runs file decoders, so that one that crashes or hangs costs only its own request."""

import asyncio
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from vlmserve.deployments.stages.base import end_replica
from vlmserve.protocol.errors import ServeError

T = TypeVar("T")
DECODER_FAILED = "decoder_failed"


class Decoders:
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        # Pillow releases the GIL. The bound is on memory: each thread holds a decoded image.
        self.threads = ThreadPoolExecutor(2)
        self.started: dict[object, float] = {}
        self.trials = asyncio.Semaphore(2)
        self.processes = multiprocessing.get_context("forkserver")
        self.processes.set_forkserver_preload(["vlmserve.processors.inputs.files"])

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        def timed() -> T:
            self.started[timed] = time.monotonic()
            try:
                return function(*args)
            finally:
                del self.started[timed]

        return await asyncio.wrap_future(self.threads.submit(timed))

    def check_health(self) -> None:
        """A thread cannot be stopped, so a stuck one costs the replica."""
        if any(time.monotonic() - start > self.seconds for start in list(self.started.values())):
            end_replica("A decoder is stuck")

    async def trial(self, function: Callable[..., object], *args: Any) -> None:
        """After a replica was lost, try each of its files in a process that can be spared."""
        async with self.trials:
            process = self.processes.Process(target=_quietly, args=(function, *args), daemon=True)
            await asyncio.to_thread(process.start)
            try:
                await asyncio.to_thread(process.join, self.seconds)
                code = process.exitcode
            finally:
                process.kill()
        if code != 0:
            slow = f"takes over {self.seconds} s (limits.decode_seconds) to decode"
            what = "crashes its decoder" if code else slow
            raise ServeError(f"The file {what}. Export it again.", 400, DECODER_FAILED)


def _quietly(function: Callable[..., object], *args: Any) -> None:
    with suppress(Exception):  # an ordinary error is reported by the real run
        function(*args)
