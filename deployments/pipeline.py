"""The one way through the stages, and every retry."""

import asyncio
import logging
import re
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import ray
from ray import exceptions
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from deployments.decoders import DECODER_FAILED
from deployments.metrics import Metrics
from deployments.room import Room
from deployments.stage import root_of
from deployments.states import States
from processors.errors import ServeError, internal_error, unavailable
from processors.messages import Delta, Finding, Generation, Job, Outcome, Page, Wanted
from processors.ordered import in_order_async
from processors.results import Usage

logger = logging.getLogger("ray.serve")
T = TypeVar("T")

ATTEMPTS = 3
LOST = (exceptions.RayActorError, exceptions.ObjectLostError, exceptions.OutOfMemoryError)
# Enough to leave a rut that greedy decoding fell into. Seeded, so a page always reads the same.
SECOND_TRY = {"temperature": 0.6, "top_p": 0.95, "seed": 1}


@dataclass(frozen=True)
class Pipeline:
    preprocess: DeploymentHandle
    engines: Mapping[str, DeploymentHandle]
    postprocess: DeploymentHandle
    seconds: int
    rooms: Mapping[str, Room]  # by model
    states: States
    metrics: Metrics

    async def run(self, job: Job, wanted: Wanted) -> Outcome:
        """A page that loops, fills the context or cannot be parsed gets a second try."""
        self.metrics.begin(job)
        deadline = self._deadline()
        outcome = await self._once(job, wanted, deadline)
        again = [
            n
            for n, ask in enumerate(job.asks)
            if ask.task.reads_page and _partial(outcome.findings[n])
        ]
        if not again or "max_tokens" in job.sampling or (outcome.frame and outcome.frame.fault):
            return outcome
        retry = replace(
            job, asks=tuple(job.asks[n] for n in again), sampling={**job.sampling, **SECOND_TRY}
        )
        try:
            second = await self._once(retry, wanted, deadline)
        except ServeError:
            return outcome
        findings = list(outcome.findings)
        for n, finding in zip(again, second.findings, strict=True):
            findings[n] = max(findings[n], finding, key=_merit)
        counts = {name: value + getattr(second.usage, name) for name, value in outcome.usage}
        return Outcome(outcome.frame, tuple(findings), Usage(**counts))

    async def _once(self, job: Job, wanted: Wanted, deadline: float) -> Outcome:
        async def generate(suspect: bool) -> Generation:
            prompt = self._prompt(job, suspect)
            generation = self.engines[job.model].remote(prompt)
            with _cancelling(prompt, generation):
                return await generation

        async with self.states.unless_failed(job.model), self._room(job, deadline):
            generation = await _patiently(generate, deadline)
        return await self._finish(generation, wanted, deadline)

    def _prompt(self, job: Job, suspect: bool) -> Any:
        """To be passed on unawaited, so that pixels never visit the ingress."""
        return self.preprocess.remote(replace(job, suspect=job.suspect or suspect))

    @asynccontextmanager
    async def _room(self, job: Job, deadline: float) -> AsyncIterator[None]:
        """A small file can become many megabytes of pixels, so a job waits before it is decoded."""
        if not job.images:
            yield
            return
        room, place = self.rooms[job.model], object()
        try:
            await _patiently(lambda _: room.enter(place), deadline)
            yield
        finally:
            room.leave(place)

    async def _finish(self, generation: Generation, wanted: Wanted, deadline: float) -> Outcome:
        start = time.perf_counter()
        outcome = await _patiently(lambda _: self.postprocess.remote(generation, wanted), deadline)
        self.metrics.passed(
            outcome, generation.seconds | {"postprocess": time.perf_counter() - start}
        )
        return outcome

    async def stream(self, job: Job, wanted: Wanted) -> AsyncGenerator[list[Delta] | Outcome]:
        self.metrics.begin(job)
        deadline = self._deadline()

        async def begin(suspect: bool) -> tuple[Any, Any]:
            prompt = self._prompt(job, suspect)
            steps = self.engines[job.model].options(stream=True).stream.remote(prompt)
            with _cancelling(prompt, steps):
                return steps, await anext(steps)

        # Once something has been sent, there is no second attempt.
        async with self._room(job, deadline):
            async with self.states.unless_failed(job.model):
                steps, step = await _patiently(begin, deadline)
            with _cancelling(steps):
                while isinstance(step, list):
                    yield step
                    step = await _patiently(lambda _: anext(steps), deadline, attempts=1)
        yield await self._finish(step, wanted, deadline)

    def run_pages(
        self, model: str, work: Iterable[tuple[Job, Wanted]]
    ) -> AsyncGenerator[Outcome | ServeError]:
        """In order and a few at a time, so that a long document leaves room for other callers."""
        crashes = False

        async def run(page: tuple[Job, Wanted]) -> Outcome:
            nonlocal crashes
            try:
                return await self.run(replace(page[0], suspect=crashes), page[1])
            except ServeError as error:
                crashes |= error.code == DECODER_FAILED  # its other pages get no replica to kill
                raise
            except exceptions.RayTaskError as error:
                logger.exception("A page failed")  # a bug, which must not cost the other pages
                raise internal_error() from error

        return in_order_async(run, work, self.rooms[model].pages_in_flight)

    async def open(self, data: bytes) -> tuple[Any, int]:
        """Put a document in the object store, and count its pages."""
        document = ray.put(np.frombuffer(data, np.uint8))  # an array, so readers do not copy it
        count = partial(self.preprocess.count_pages.remote, document)
        return document, await _patiently(count, self._deadline())

    async def preview(self, page: Page) -> dict[str, Any]:
        return await _patiently(partial(self.preprocess.preview.remote, page), self._deadline())

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self.seconds


async def call(method: DeploymentHandle, *args: Any) -> Any:
    """A short call to one stage."""
    return await _patiently(lambda _: method.remote(*args), asyncio.get_running_loop().time() + 120)


async def _patiently(
    attempt: Callable[[bool], Awaitable[T]], deadline: float, attempts: int = ATTEMPTS
) -> T:
    """Try again when a replica is lost. The flag says so: this file may be what killed it."""
    number, lives = 0, float(attempts)
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                return await attempt(number > 0)
        except Exception as raised:
            error = root_of(raised)
            if isinstance(error, ServeError):
                error.stage = _stage_of(raised)
                raise error from None
            if isinstance(error, TimeoutError):
                late = "The answer was not ready in time (limits.seconds). Try again, or ask less."
                raise ServeError(late, 504, "deadline_exceeded") from None
            if isinstance(error, DeploymentUnavailableError):
                raise unavailable("The model failed to load; the server's log says why.") from None
            if not isinstance(error, LOST):
                raise
            # A lost node's replicas are only "unavailable" until Ray has given up on it.
            unsure = attempts > 1 and isinstance(error, exceptions.ActorUnavailableError)
        number, lives = number + 1, lives - (0.125 if unsure else 1)
        if lives <= 0:
            raise unavailable("A replica was lost while it worked on this request.")
        await asyncio.sleep(0.2 if number == 1 else 1)  # for Serve to stop routing to it


@contextmanager
def _cancelling(*responses: Any) -> Iterator[None]:
    """Stop the stages' work when the caller leaves or the deadline passes."""
    try:
        yield
    except BaseException:
        for response in responses:
            response.cancel()
        raise


def _stage_of(error: BaseException) -> str:
    """Ray's text for an error names the replica that it was first raised in last."""
    stages = re.findall(r"ServeReplica:[^:]*:(Preprocess|Engine|Postprocess|Uploads)", str(error))
    return stages[-1].lower() if stages else "ingress"


def _partial(finding: Finding) -> bool:
    return bool(finding.result and finding.result.partial)


def _merit(finding: Finding) -> tuple[bool, int]:
    words = (finding.result and finding.result.text) or ""
    return not _partial(finding), len(set(words.split()))
