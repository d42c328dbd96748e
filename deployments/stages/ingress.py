"""Ingress: checks a request, picks its model, and shapes the reply. It touches no pixels."""

from collections.abc import Mapping, Sequence

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from vlmserve.deployments.catalog import Catalog, ServedModel
from vlmserve.deployments.cluster.health import States
from vlmserve.deployments.cluster.metrics import Metrics
from vlmserve.deployments.config import AppConfig
from vlmserve.deployments.http.api import create_api
from vlmserve.deployments.http.context import Context
from vlmserve.deployments.pipeline.chain import Chain
from vlmserve.deployments.pipeline.policy import Pipeline
from vlmserve.deployments.pipeline.room import Room
from vlmserve.deployments.placement.sizing import Size
from vlmserve.deployments.stages.base import Stage


@serve.ingress()
class Ingress(Stage):
    def __init__(
        self,
        config: AppConfig,
        models: Sequence[ServedModel],
        preprocess: DeploymentHandle,
        engines: Mapping[str, DeploymentHandle],
        postprocess: DeploymentHandle,
        uploads: DeploymentHandle,
        sizes: Mapping[str, Size],
    ) -> None:
        super().__init__()
        states, limits = States(models), config.limits
        rooms = {m.name: Room(m, sizes[m.name], states, limits.pages_in_flight) for m in models}
        chain = Chain(preprocess, engines, postprocess, Catalog(models), Metrics())
        self.context = Context(Pipeline(chain, limits, rooms, states), uploads)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_api(self.context)
