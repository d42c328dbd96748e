"""Wires the stages: Ingress -> Preprocess -> Engine[model] -> Postprocess."""

import logging
from typing import Any, NamedTuple

from ray import serve

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.cluster.settings import KEEPS_FREED_MEMORY, LEAN
from vlmserve.deployments.config import AppConfig, Replicas
from vlmserve.deployments.placement.cluster import Claim, Cluster, engine_sizes, scaling
from vlmserve.deployments.placement.sizing import GIB, Size
from vlmserve.deployments.stages.engine import Engine
from vlmserve.deployments.stages.ingress import Ingress
from vlmserve.deployments.stages.postprocess import Postprocess
from vlmserve.deployments.stages.preprocess import Preprocess
from vlmserve.deployments.stages.uploads import Uploads


class Plan(NamedTuple):
    """For one deployment."""

    stage: type
    replicas: Replicas
    held: int  # requests in one replica at once
    target: int  # requests for each replica, above which one is added
    claim: Claim
    cards: float = 0


def build(args: dict[str, Any]) -> serve.Application:
    config = AppConfig.parse(args)
    models = [ServedModel.resolve(model) for model in config.models]
    cluster = Cluster.found(config)
    names = [model.name for model in models]
    sizes = dict(zip(names, engine_sizes(config, models, cluster), strict=True))
    plans = _stage_plans(config, models, cluster)
    plans |= {model.deployment: _engine_plan(model, sizes[model.name]) for model in models}
    claims = [plan.claim for plan in plans.values() for _ in range(plan.replicas.max)]

    def stage(name: str, *args: Any) -> serve.Application:
        plan = plans[name]
        resources: dict[str, Any] = cluster.granted(plan.claim, claims) | {"num_gpus": plan.cards}
        variables = LEAN | (KEEPS_FREED_MEMORY if plan.stage is Preprocess else {})
        resources["runtime_env"] = {"env_vars": variables}
        if plan.cards and config.accelerator_type:
            resources["accelerator_type"] = config.accelerator_type
        # A second engine on the same card or cores would add no speed, and bring no node.
        apart = {"max_replicas_per_node": 1} if plan.stage is Engine and plan.cards < 1 else {}
        return serve.deployment(
            plan.stage,
            name=name,
            max_ongoing_requests=plan.held,
            ray_actor_options=resources,
            max_constructor_retry_count=1,  # a model that cannot load will not load the next time
            health_check_period_s=2,
            graceful_shutdown_wait_loop_s=0.25,
            graceful_shutdown_timeout_s=config.limits.seconds,
            logging_config={"enable_access_log": False},  # it would hold upload ids and queries
            **scaling(plan.replicas, plan.target),
            # Where room can be had, a redeploy starts new replicas before it stops the old.
            **({"max_surge_percent": 25} if cluster.grows else {}),
            **(apart if cluster.grows and plan.replicas.min <= 1 else {}),
        ).bind(*args)

    for name, size in sizes.items():
        logging.getLogger("ray.serve").info("%s: %s", name, size)
    engines = {model.name: stage(model.deployment, model, sizes[model.name]) for model in models}
    before, after = (stage(name, config, models) for name in ("Preprocess", "Postprocess"))
    uploads = stage("Uploads", config.limits)
    return stage("Ingress", config, models, before, engines, after, uploads, sizes)


def _stage_plans(config: AppConfig, models: list[ServedModel], cluster: Cluster) -> dict[str, Plan]:
    limits, every = config.limits, cluster.one_for_every
    renderers = 0.75 * any(not model.family.prompter for model in models)
    plans = [
        Plan(
            Ingress,
            config.ingress.replicas or every(16),
            # Above our own limit, so that we refuse requests and Serve's proxy never buffers them.
            limits.queued_requests + 4096,
            128,
            Claim(0.5, 0.5 + limits.queued_bytes / GIB),
        ),
        Plan(Preprocess, config.preprocess.replicas or every(4), 32, 2, Claim(1, 1.5 + renderers)),
        Plan(Postprocess, config.postprocess.replicas or every(8), 32, 2, Claim(0.5, 1)),
        Plan(Uploads, Replicas(max=1), 256, 256, Claim(0, 0.25 + limits.upload_bytes / GIB)),
    ]
    return {plan.stage.__name__: plan for plan in plans}


def _engine_plan(model: ServedModel, size: Size) -> Plan:
    # On a GPU it claims only its card, so that no other stage can take the room that it needs.
    on_cpu = Claim(1, 3.5 + 2 * model.spec.footprint.weights / GIB)
    claim = Claim(0, 0) if size.cards else on_cpu
    return Plan(Engine, size.replicas, size.held, size.target, claim, size.cards)
