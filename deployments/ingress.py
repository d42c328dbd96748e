"""Ingress: checks a request, picks its model, and shapes the reply. It touches no pixels."""

import asyncio
from collections.abc import Mapping, Sequence

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.catalog import Catalog, Model
from deployments.config import AppConfig
from deployments.http.api import create_api
from deployments.http.context import Context
from deployments.metrics import Metrics
from deployments.pipeline import Pipeline
from deployments.stage import Stage
from deployments.states import States

DECODED_JOBS = 256  # for each engine replica: enough to fill its batch


@serve.ingress()
class Ingress(Stage):
    def __init__(
        self,
        config: AppConfig,
        models: Sequence[Model],
        preprocess: DeploymentHandle,
        engines: Mapping[str, DeploymentHandle],
        postprocess: DeploymentHandle,
        uploads: DeploymentHandle,
        pages_in_flight: int,
    ) -> None:
        super().__init__()
        room = {m.name: asyncio.Semaphore(DECODED_JOBS * m.config.replicas.max) for m in models}
        seconds = config.limits.seconds
        pipeline = Pipeline(
            preprocess,
            engines,
            postprocess,
            seconds,
            pages_in_flight,
            room,
            States(models),
            Metrics(),
        )
        self.context = Context(config, Catalog(models), pipeline, uploads)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_api(self.context)
