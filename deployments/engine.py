"""Engine: one vLLM AsyncLLM per replica."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable

from deployments.catalog import Model
from deployments.stage import Stage, end_replica, loading
from processors.checkpoint import cannot_load
from processors.messages import Answer, Delta, Generation, Prompt
from processors.results import Usage

CHUNK_SECONDS = 0.1  # between a stream's chunks: each costs three processes time, however small


class Engine(Stage):
    async def __init__(self, model: Model, gpus: float) -> None:  # type: ignore[misc]
        # Every stage imports this module, and vLLM takes seconds to import.
        with loading():
            from deployments.llm import start
            from deployments.writer import Writer

        super().__init__()
        try:
            self.llm = start(model, gpus)
        except Exception as error:
            raise cannot_load(model.config.source, str(error)) from error
        model.family.check()
        self.writer = Writer(self.llm, model.family)

    async def __call__(
        self, prompt: Prompt, send: Callable[[Delta], None] | None = None
    ) -> Generation:
        start = time.perf_counter()
        choices = [
            (query, n) for query in prompt.queries for n in range(query.sampling.get("n", 1))
        ]
        running = [asyncio.create_task(self.writer.answer(query, n, send)) for query, n in choices]
        try:
            answers: list[Answer] = await asyncio.gather(*running)
        except BaseException:
            for task in running:
                task.cancel()
            await self.check_health()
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
        if self.llm.errored:
            end_replica("vLLM's engine core died")

    def __del__(self) -> None:
        if hasattr(self, "llm"):
            self.llm.shutdown()
