"""Maps that read their input lazily, bound their concurrency and keep their order.

A ServeError is yielded in its item's place, so that one bad input does not end the rest.
"""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue
from typing import Any, TypeVar

from vlmserve.protocol.errors import ServeError

T = TypeVar("T")
R = TypeVar("R")
AHEAD = 4  # times as many items are read as run, so that a slow one does not idle the others


def in_order(
    work: Callable[[T], R], items: Iterable[T], concurrency: int
) -> Iterator[R | ServeError]:
    queue: SimpleQueue[tuple[Future[Any], T] | None] = SimpleQueue()

    def serve() -> None:
        while entry := queue.get():
            future, item = entry
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(item))
                except ServeError as error:
                    future.set_result(error)
                except BaseException as error:
                    future.set_exception(error)

    def submit(item: T) -> Future[Any]:
        future: Future[Any] = Future()
        queue.put((future, item))
        return future

    # Not a ThreadPoolExecutor, whose threads would keep an interrupted program from ending.
    for _ in range(concurrency):
        threading.Thread(target=serve, daemon=True).start()
    try:
        with closing(_window(map(submit, items), concurrency)) as futures:
            yield from (future.result() for future in futures)
    finally:
        for _ in range(concurrency):
            queue.put(None)


async def in_order_async(
    work: Callable[[T], Awaitable[R]], items: Iterable[T], concurrency: int
) -> AsyncGenerator[R | ServeError]:
    running = asyncio.Semaphore(concurrency)

    async def one(item: T) -> R | ServeError:
        async with running:
            try:
                return await work(item)
            except ServeError as error:
                return error

    with closing(_window((asyncio.create_task(one(item)) for item in items), concurrency)) as tasks:
        for task in tasks:
            yield await task


def _window(futures: Iterable[Any], concurrency: int) -> Generator[Any]:
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1")
    waiting: deque[Any] = deque()
    try:
        for future in futures:
            waiting.append(future)
            if len(waiting) >= AHEAD * concurrency:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()
    finally:
        for future in waiting:
            future.cancel()
