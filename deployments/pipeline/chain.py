"""One attempt at a job: prepare, generate, parse."""

import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ray.serve.handle import DeploymentHandle

from vlmserve.deployments.catalog import Catalog
from vlmserve.deployments.cluster.metrics import Metrics
from vlmserve.deployments.pipeline.retries import patiently
from vlmserve.processors.messages import Delta, Finished, Generated, Job
from vlmserve.processors.parse import is_quick, parse

Steps = AsyncGenerator[list[Delta] | Finished]


@dataclass(frozen=True)
class Chain:
    preprocess: DeploymentHandle
    engines: Mapping[str, DeploymentHandle]
    postprocess: DeploymentHandle
    catalog: Catalog
    metrics: Metrics

    async def run(self, job: Job) -> Finished:
        prepared = self.preprocess.remote(job)  # not awaited, so pixels never visit the ingress
        generating = self.engines[job.model].remote(prepared)
        with _cancelling(prepared, generating):
            generated = await generating
        return await self._parse(job, generated)

    async def stream(self, job: Job) -> Steps:
        prepared = self.preprocess.remote(job)
        steps = self.engines[job.model].options(stream=True).stream.remote(prepared)
        with _cancelling(prepared, steps):
            while isinstance(step := await anext(steps), list):
                yield step
        yield await self._parse(job, step)

    async def _parse(self, job: Job, generated: Generated) -> Finished:
        start, model = time.perf_counter(), self.catalog[job.model]
        if is_quick(model, job, generated):
            parsed = parse(model, job, generated)
        else:
            bare = replace(job, images=job.images if job.crops else (), chat=None)
            # Tried again by itself, since generating again would cost far more.
            parsed = await patiently(lambda _: self.postprocess.remote(bare, generated), None)
        finished = Finished(generated, parsed)
        self.metrics.passed(finished, time.perf_counter() - start)
        return finished


@contextmanager
def _cancelling(*responses: Any) -> Iterator[None]:
    """Stop the stages' work when the caller leaves or the deadline passes."""
    try:
        yield
    except BaseException:
        for response in responses:
            response.cancel()
        raise
