"""Bounds the jobs that are decoded for one model, by the replicas that there are to take them."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from anyio import CapacityLimiter

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.cluster.health import States
from vlmserve.deployments.pipeline.retries import patiently
from vlmserve.deployments.placement.sizing import Size
from vlmserve.processors.messages import Job


class Room:
    def __init__(self, model: ServedModel, size: Size, states: States, pages: int | None) -> None:
        self.deployment, self.size, self.states = model.deployment, size, states
        self.pages_in_flight = pages or size.pages_in_flight
        self.limiter = CapacityLimiter(1)

    @asynccontextmanager
    async def entered(self, job: Job, deadline: float) -> AsyncIterator[None]:
        """A small file can become many megabytes of pixels, so a job waits before it is decoded."""
        with ExitStack() as stack:
            if job.images:
                self._resize()
                await patiently(lambda _: self.limiter.acquire_on_behalf_of(stack), deadline)
                stack.callback(self._resize)
                stack.callback(self.limiter.release_on_behalf_of, stack)
            yield

    def _resize(self) -> None:
        engines, ingresses = (self.states.running.get(n) or 1 for n in (self.deployment, "Ingress"))
        self.limiter.total_tokens = self.size.decoded_jobs(engines, ingresses)
