"""Engine: one vLLM AsyncLLM per replica."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Callable
from typing import NoReturn

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.placement.cards import card_here
from vlmserve.deployments.placement.sizing import Size
from vlmserve.deployments.stages.base import Stage, end_replica, loading
from vlmserve.processors.families.checkpoint import cannot_load
from vlmserve.processors.messages import Completion, Delta, Generated, Prepared
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import Usage
from vlmserve_models.patches.failures import FailureRecord

CHUNK_SECONDS = 0.1  # between a stream's chunks: each costs three processes time, however small
LAST_WORDS_SECONDS = 1  # for a dying replica's refusals to reach the ingress
CRASHED = (
    "The engine crashed while it worked on this request, so the request was not tried again. "
    "The server's log has the cause."
)


class Engine(Stage):
    async def __init__(self, model: ServedModel, size: Size) -> None:  # type: ignore[misc]
        # Every stage imports this module, and vLLM takes seconds to import.
        with loading():
            card = card_here() if size.cards else None
            from vlmserve.deployments.engine.generate import Generator
            from vlmserve.deployments.engine.start import start

        super().__init__()
        self.failure = FailureRecord()
        self.ending: asyncio.Task[NoReturn] | None = None
        try:
            with self.failure.recording():
                self.llm = start(model, size, card)
        except Exception as error:
            raise cannot_load(model.config.source, self.failure.cause or str(error)) from error
        model.spec.check()
        self.generator = Generator(self.llm, model)

    async def __call__(
        self, prepared: Prepared, send: Callable[[Delta], None] | None = None
    ) -> Generated:
        await self._unless_dead()
        start, name = time.perf_counter(), uuid.uuid4().hex
        choices = [(p, n) for p in prepared.prompts for n in range(p.sampling.get("n", 1))]
        running = [
            asyncio.create_task(self.generator.complete(prompt, n, f"{name}-{number}", send))
            for number, (prompt, n) in enumerate(choices)
        ]
        try:
            completions: list[Completion] = await asyncio.gather(*running)
        except BaseException:
            for task in running:
                task.cancel()
            # A request that crashed this engine would crash the next one.
            crashed = self.llm.errored and self.failure.cause
            if crashed and (prepared.retried or self.failure.implicates(name)):
                await self.check_health()
                raise ServeError(CRASHED, 500, "engine_crashed") from None
            await self._unless_dead()
            raise
        usage = Usage(
            prompt_tokens=sum(len(prompt.ids) for prompt in prepared.prompts),
            completion_tokens=sum(len(completion.ids) for completion in completions),
        )
        seconds = {"preprocess": prepared.seconds, "engine": time.perf_counter() - start}
        return Generated(prepared.frame, tuple(completions), usage, seconds)

    async def stream(self, prepared: Prepared) -> AsyncGenerator[list[Delta] | Generated]:
        """The first token at once, then what is new at short intervals, and at the end all."""
        queue: asyncio.Queue[Delta | None] = asyncio.Queue()
        generation = asyncio.create_task(self(prepared, queue.put_nowait))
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
