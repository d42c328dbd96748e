"""What routes call: the chain, with its room, deadline, retries and second tries around it."""

from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import ray

from vlmserve.deployments.cluster.health import States
from vlmserve.deployments.config import Limits
from vlmserve.deployments.pipeline.chain import Chain, Steps
from vlmserve.deployments.pipeline.retries import patiently, seconds_from_now
from vlmserve.deployments.pipeline.room import Room
from vlmserve.deployments.pipeline.second_try import with_second_try
from vlmserve.processors.messages import Delta, Finished, Job, Page


@dataclass(frozen=True)
class Pipeline:
    chain: Chain
    limits: Limits
    rooms: Mapping[str, Room]  # by model
    states: States

    async def run(self, job: Job) -> Finished:
        self.chain.metrics.begin(job)
        deadline = seconds_from_now(self.limits.seconds)
        return await with_second_try(partial(self._run, deadline), job)

    async def _run(self, deadline: float, job: Job) -> Finished:
        room = self.rooms[job.model]
        async with self.states.unless_failed(job.model), room.entered(job, deadline):
            return await patiently(lambda lost: self.chain.run(_suspect(job, lost)), deadline)

    async def stream(self, job: Job) -> Steps:
        self.chain.metrics.begin(job)
        deadline = seconds_from_now(self.limits.seconds)

        async def begin(lost: bool) -> tuple[Steps, list[Delta] | Finished]:
            steps = self.chain.stream(_suspect(job, lost))
            return steps, await anext(steps)

        async with self.rooms[job.model].entered(job, deadline):
            async with self.states.unless_failed(job.model):
                steps, step = await patiently(begin, deadline)
            async with aclosing(steps):
                while isinstance(step, list):
                    yield step
                    # Once something has been sent, there is no second attempt.
                    step = await patiently(lambda _: anext(steps), deadline, attempts=1)
        yield step

    async def open(self, data: bytes) -> tuple[Any, int]:
        """Put a document in the object store, and count its pages."""
        document = ray.put(np.frombuffer(data, np.uint8))  # an array, so readers do not copy it
        count = partial(self.chain.preprocess.count_pages.remote, document)
        return document, await patiently(count, seconds_from_now(self.limits.seconds))

    async def preview(self, page: Page) -> dict[str, Any]:
        preview = partial(self.chain.preprocess.preview.remote, page)
        return await patiently(preview, seconds_from_now(self.limits.seconds))


def _suspect(job: Job, replica_was_lost: bool) -> Job:
    return replace(job, suspect=True) if replica_was_lost else job
