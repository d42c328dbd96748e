"""Ingress: checks a request, picks its model, and shapes the reply. It touches no pixels."""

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
from deployments.room import Room
from deployments.sizing import Size
from deployments.stage import Stage
from deployments.states import States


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
        sizes: Mapping[str, Size],
    ) -> None:
        super().__init__()
        states, limits = States(models), config.limits
        rooms = {m.name: Room(m, sizes[m.name], states, limits.pages_in_flight) for m in models}
        pipeline = Pipeline(
            preprocess, engines, postprocess, limits.seconds, rooms, states, Metrics()
        )
        self.context = Context(config, Catalog(models), pipeline, uploads)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_api(self.context)
