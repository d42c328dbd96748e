"""Wires the stages: Ingress -> Preprocess -> Engine[model] -> Postprocess."""

import logging
import os
from typing import Any

import ray
from ray import serve

from deployments.catalog import Model
from deployments.config import AppConfig, Replicas
from deployments.engine import Engine
from deployments.ingress import Ingress
from deployments.placement import (
    CPU_SHARE,
    Resources,
    gpu_shares,
    one_for_every,
    scaling,
    shortfall,
    uses_gpu,
)
from deployments.postprocess import Postprocess
from deployments.preprocess import Preprocess
from deployments.uploads import Uploads
from processors.errors import ServeError


def build(args: dict[str, Any]) -> serve.Application:
    config = AppConfig.parse(args)
    models = [Model.resolve(model) for model in config.models]
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores = sum(node.get("CPU", 0) for node in nodes)
    gpus = _gpus(config, nodes) if uses_gpu(config) else [0.0] * len(models)

    card = {"accelerator_type": config.accelerator_type} if config.accelerator_type else {}

    def stage(cls: type, replicas: Replicas, most: int, target: int, gpus: float = 0) -> Any:
        """One replica holds `most` requests at once; at `target`, another is added."""
        return serve.deployment(
            cls,
            max_ongoing_requests=most,
            ray_actor_options={"num_cpus": CPU_SHARE, "num_gpus": gpus} | (card if gpus else {}),
            max_constructor_retry_count=1,  # a model that cannot load will not load the next time
            health_check_period_s=2,
            graceful_shutdown_wait_loop_s=0.25,
            graceful_shutdown_timeout_s=config.limits.seconds,
            logging_config={"enable_access_log": False},  # it would hold upload ids and queries
            **scaling(replicas, target),
        )

    engines = {
        model.name: stage(Engine, model.config.replicas, 1024, 64, share)
        .options(name=model.deployment)
        .bind(model, share)
        for model, share in zip(models, gpus, strict=True)
    }
    preprocess = stage(Preprocess, config.preprocess.replicas or one_for_every(4, cores), 32, 2)
    postprocess = stage(Postprocess, config.postprocess.replicas or one_for_every(8, cores), 32, 2)
    # Above our own limit, so that requests are refused by us and never buffered by Serve's proxy.
    admitted = config.limits.queued_requests + 4096
    ingress = stage(Ingress, config.ingress.replicas or one_for_every(16, cores), admitted, 128)
    return ingress.bind(
        config,
        models,
        preprocess.bind(config, models),
        engines,
        postprocess.bind(config, models),
        stage(Uploads, Replicas(max=1), 256, 256).bind(config.limits),
        config.limits.pages_in_flight or (32 if any(gpus) else 4),
    )


def _gpus(config: AppConfig, nodes: list[Resources]) -> list[float]:
    shares = gpu_shares(config.models, int(sum(node.get("GPU", 0) for node in nodes)))
    if problem := shortfall(config, shares, nodes):
        on_kubernetes = "KUBERNETES_SERVICE_HOST" in os.environ  # its workers join later
        if not (on_kubernetes if config.wait_for_nodes is None else config.wait_for_nodes):
            raise ServeError(problem, 500, "bad_config")
        logging.getLogger("ray.serve").warning("Waiting for nodes. %s", problem)
    return shares
