"""The one way through the stages, and every retry."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ray import exceptions
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from deployments.stage import root_of
from processors.errors import ServeError, internal_error, unavailable
from processors.messages import Delta, Finding, Generation, Job, Outcome, Wanted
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
    pages_in_flight: int

    async def run(self, job: Job, wanted: Wanted) -> Outcome:
        """A page that loops, fills the context or cannot be parsed gets a second try."""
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
            # The prompt is passed on unawaited, so that pixels never visit the ingress.
            prompt = self.preprocess.remote(job, suspect)
            generation = self.engines[job.model].remote(prompt)
            with _cancelling(prompt, generation):
                return await generation

        return await self._finish(await _patiently(generate, deadline), wanted, deadline)

    async def _finish(self, generation: Generation, wanted: Wanted, deadline: float) -> Outcome:
        return await _patiently(lambda _: self.postprocess.remote(generation, wanted), deadline)

    async def stream(self, job: Job, wanted: Wanted) -> AsyncGenerator[list[Delta] | Outcome]:
        deadline = self._deadline()

        async def begin(suspect: bool) -> tuple[Any, Any]:
            prompt = self.preprocess.remote(job, suspect)
            steps = self.engines[job.model].options(stream=True).stream.remote(prompt)
            with _cancelling(prompt, steps):
                return steps, await anext(steps)

        # Once something has been sent, there is no second attempt.
        steps, step = await _patiently(begin, deadline)
        with _cancelling(steps):
            while isinstance(step, list):
                yield step
                step = await _patiently(lambda _: anext(steps), deadline, attempts=1)
        yield await self._finish(step, wanted, deadline)

    def run_pages(self, work: Iterable[tuple[Job, Wanted]]) -> AsyncGenerator[Outcome | ServeError]:
        """In order and a few at a time, so that a long document leaves room for other callers."""

        async def run(page: tuple[Job, Wanted]) -> Outcome:
            try:
                return await self.run(*page)
            except exceptions.RayTaskError as error:
                logger.exception("A page failed")  # a bug, which must not cost the other pages
                raise internal_error() from error

        return in_order_async(run, work, self.pages_in_flight)

    async def count_pages(self, document: Any) -> int:
        def count(suspect: bool) -> Awaitable[int]:
            return self.preprocess.count_pages.remote(document, suspect)

        return await _patiently(count, self._deadline())

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self.seconds


async def call(method: DeploymentHandle, *args: Any) -> Any:
    """A short call to one stage."""
    return await _patiently(lambda _: method.remote(*args), asyncio.get_running_loop().time() + 120)


async def _patiently(
    attempt: Callable[[bool], Awaitable[T]], deadline: float, attempts: int = ATTEMPTS
) -> T:
    """Try again when a replica is lost. The flag says so: this file may be what killed it."""
    for number in range(attempts):
        try:
            async with asyncio.timeout_at(deadline):
                return await attempt(number > 0)
        except Exception as raised:
            error = root_of(raised)
            if isinstance(error, ServeError):
                raise error from None
            if isinstance(error, TimeoutError):
                late = "The answer was not ready in time (limits.seconds). Try again, or ask less."
                raise ServeError(late, 504, "deadline_exceeded") from None
            if isinstance(error, DeploymentUnavailableError):
                raise unavailable("The model failed to load; the server's log says why.") from None
            if not isinstance(error, LOST):
                raise
        # Serve needs a moment to stop routing to the replica.
        await asyncio.sleep(0.2 * 5**number if number + 1 < attempts else 0)
    raise unavailable("A replica was lost while it worked on this request.")


@contextmanager
def _cancelling(*responses: Any) -> Iterator[None]:
    """Stop the stages' work when the caller leaves or the deadline passes."""
    try:
        yield
    except BaseException:
        for response in responses:
            response.cancel()
        raise


def _partial(finding: Finding) -> bool:
    return bool(finding.result and finding.result.partial)


def _merit(finding: Finding) -> tuple[bool, int]:
    words = (finding.result and finding.result.text) or ""
    return not _partial(finding), len(set(words.split()))
