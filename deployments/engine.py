"""Engine: one vLLM AsyncLLM per replica."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Callable
from typing import NoReturn

from deployments.cards import card_here
from deployments.catalog import Model
from deployments.sizing import Size
from deployments.stage import Stage, end_replica, loading
from processors.checkpoint import cannot_load
from processors.errors import ServeError
from processors.messages import Answer, Delta, Generation, Prompt
from processors.results import Usage
from vlmserve_models.failures import FailureRecord

CHUNK_SECONDS = 0.1  # between a stream's chunks: each costs three processes time, however small
LAST_WORDS_SECONDS = 1  # for a dying replica's refusals to reach the ingress
CRASHED = (
    "The engine crashed while it worked on this request, so the request was not tried again. "
    "The server's log has the cause."
)


class Engine(Stage):
    async def __init__(self, model: Model, size: Size) -> None:  # type: ignore[misc]
        # Every stage imports this module, and vLLM takes seconds to import.
        with loading():
            card = card_here() if size.cards else None
            from deployments.llm import start
            from deployments.writer import Writer

        super().__init__()
        self.failure = FailureRecord()
        self.ending: asyncio.Task[NoReturn] | None = None
        try:
            with self.failure.recording():
                self.llm = start(model, size, card)
        except Exception as error:
            raise cannot_load(model.config.source, self.failure.cause or str(error)) from error
        model.family.check()
        self.writer = Writer(self.llm, model.family)

    async def __call__(
        self, prompt: Prompt, send: Callable[[Delta], None] | None = None
    ) -> Generation:
        await self._unless_dead()
        start, name = time.perf_counter(), uuid.uuid4().hex
        choices = [
            (query, n) for query in prompt.queries for n in range(query.sampling.get("n", 1))
        ]
        running = [
            asyncio.create_task(self.writer.answer(query, n, f"{name}-{number}", send))
            for number, (query, n) in enumerate(choices)
        ]
        try:
            answers: list[Answer] = await asyncio.gather(*running)
        except BaseException:
            for task in running:
                task.cancel()
            # A request that crashed this engine would crash the next one.
            crashed = self.llm.errored and self.failure.cause
            if crashed and (prompt.retried or self.failure.implicates(name)):
                await self.check_health()
                raise ServeError(CRASHED, 500, "engine_crashed") from None
            await self._unless_dead()
            raise
        usage = Usage(
            prompt_tokens=sum(len(q.tokenized.ids) for q in prompt.queries if q.tokenized),
            completion_tokens=sum(len(answer.ids) for answer in answers),
        )
        seconds = {"preprocess": prompt.seconds, "engine": time.perf_counter() - start}
        return Generation(prompt.frame, tuple(answers), usage, seconds)

    async def stream(self, prompt: Prompt) -> AsyncGenerator[list[Delta] | Generation]:
        """The first token at once, then what is new at short intervals, and at the end all."""
        queue: asyncio.Queue[Delta | None] = asyncio.Queue()
        generation = asyncio.create_task(self(prompt, queue.put_nowait))
        generation.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while True:
                items = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
                if deltas := [item for item in items if item]:
                    yield deltas
                if items[-1] is None:
                    break
                await asyncio.wait([generation], timeout=CHUNK_SECONDS)
            yield await generation
        finally:
            generation.cancel()

    async def check_health(self) -> None:
        if self.llm.errored and not self.ending:
            self.ending = asyncio.create_task(self._end())

    async def _unless_dead(self) -> None:
        """The ingress learns of this replica's end from Ray, and takes the request elsewhere."""
        await self.check_health()
        if self.ending:
            await asyncio.shield(self.ending)

    async def _end(self) -> NoReturn:
        if cause := self.failure.cause:
            await asyncio.sleep(LAST_WORDS_SECONDS)
        end_replica(f"vLLM's engine core died ({cause or 'it was killed'})")

    def __del__(self) -> None:
        if hasattr(self, "llm"):
            self.llm.shutdown()
