"""Wires the stages: Ingress -> Preprocess -> Engine[model] -> Postprocess."""

from typing import Any

import ray
from ray import serve

from deployments.catalog import Model
from deployments.config import AppConfig, Replicas
from deployments.engine import Engine
from deployments.ingress import Ingress
from deployments.placement import CPU_SHARE, gpu_shares, one_for_every, scaling, uses_gpu
from deployments.postprocess import Postprocess
from deployments.preprocess import Preprocess


def build(args: dict[str, Any]) -> serve.Application:
    config = AppConfig.parse(args)
    models = [Model.resolve(model) for model in config.models]
    cluster = ray.cluster_resources() if ray.is_initialized() else {}
    cores = cluster.get("CPU", 1)
    gpus = [0.0] * len(models)
    if uses_gpu(config):
        gpus = gpu_shares(config.models, int(cluster.get("GPU", 0)))

    engines = {
        model.name: _stage(Engine, model.config.replicas, 1024, 64, share)
        .options(name=model.deployment)
        .bind(model, share)
        for model, share in zip(models, gpus, strict=True)
    }
    preprocess = _stage(Preprocess, config.preprocess.replicas or one_for_every(4, cores), 32, 2)
    postprocess = _stage(Postprocess, config.postprocess.replicas or one_for_every(8, cores), 32, 2)
    ingress = _stage(Ingress, config.ingress.replicas or Replicas(max=1), 4096, 128)
    return ingress.bind(
        config, models, preprocess.bind(config, models), engines, postprocess.bind(models)
    )


def _stage(
    stage: type, replicas: Replicas, most: int, target: int, gpus: float = 0
) -> serve.Deployment:
    """`most` is the requests that one replica holds at once; `target`, when to add a replica."""
    return serve.deployment(
        stage,
        max_ongoing_requests=most,
        ray_actor_options={"num_cpus": CPU_SHARE, "num_gpus": gpus},
        max_constructor_retry_count=1,  # a model that cannot load will not load the next time
        graceful_shutdown_wait_loop_s=0.25,
        logging_config={"enable_access_log": False},
        **scaling(replicas, target),
    )
