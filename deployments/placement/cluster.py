"""How many replicas each stage gets, and what each asks of the cluster."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any, NamedTuple

import ray

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.config import AppConfig, Replicas
from vlmserve.deployments.placement import sizing
from vlmserve.deployments.placement.cards import CARDS, Card, card_here
from vlmserve.deployments.placement.sizing import Size
from vlmserve.protocol.errors import ServeError

logger = logging.getLogger("ray.serve")
Resources = Mapping[str, float]
GROWN_CORES = 32  # of a cluster that grows, for the number of replicas that its stages may reach


class Claim(NamedTuple):
    """What one replica uses when it is busy."""

    cores: float
    gib: float


@dataclass(frozen=True)
class Cluster:
    nodes: Sequence[Resources]
    grows: bool  # whether nodes are added for replicas that find no room

    @classmethod
    def found(cls, config: AppConfig) -> "Cluster":
        under_kuberay = "RAY_CLOUD_INSTANCE_ID" in os.environ
        grows = under_kuberay if config.wait_for_nodes is None else config.wait_for_nodes
        return cls([node["Resources"] for node in ray.nodes() if node["Alive"]], grows)

    def total(self, resource: str) -> float:
        return sum(node.get(resource, 0) for node in self.nodes)

    def one_for_every(self, cores: int) -> Replicas:
        """To start with; under load, up to twice as many."""
        first = 1 if self.grows else min(max(int(self.total("CPU") // cores), 1), 8)
        available = max(self.total("CPU"), GROWN_CORES if self.grows else 0)
        return Replicas(min=first, max=max(int(2 * available // cores), 1))

    def granted(self, claim: Claim, all_replicas: Sequence[Claim]) -> dict[str, float]:
        """Ray's options for a claim. A cluster that cannot grow must fit every replica as it is."""

        def part(resource: str, wanted: float, by_all: float) -> float:
            if self.grows or not wanted:
                return wanted
            # Half stays free for a redeploy, and for what is left over on each node.
            smallest = min((n[resource] for n in self.nodes if n.get(resource)), default=0)
            return min(wanted, wanted * self.total(resource) / 2 / by_all, smallest / 2)

        cores, gib = map(sum, zip(*all_replicas, strict=True))
        memory = int(part("memory", claim.gib * 2**30, gib * 2**30))
        options = {"num_cpus": round(part("CPU", claim.cores, cores), 3)}
        return options | ({"memory": memory} if memory else {})


def uses_gpu(config: AppConfig) -> bool:
    """Decided by which vLLM is installed, since a cluster's GPU nodes may not be up yet."""
    if config.device != "auto":
        return config.device == "gpu"
    return any("cpu" not in build.version for build in metadata.distributions(name="vllm"))


def engine_sizes(config: AppConfig, models: Sequence[ServedModel], cluster: Cluster) -> list[Size]:
    if not uses_gpu(config):
        return [sizing.on_cpu(model) for model in models]
    kind = config.accelerator_type
    nodes = [node for node in cluster.nodes if _cards(node, kind)]
    count = None if cluster.grows else sum(_cards(node, kind) for node in nodes)
    sizes = sizing.on_cards(models, _smallest_card(nodes) if nodes else _named_card(kind), count)
    if problem := shortfall(config, [size.cards for size in sizes], cluster.nodes):
        if not cluster.grows:
            raise ServeError(problem, 500, "bad_config")
        logger.warning("Waiting for nodes. %s", problem)
    return sizes


def _cards(node: Resources, kind: str | None) -> int:
    return int(node.get("GPU", 0)) if not kind or f"accelerator_type:{kind}" in node else 0


def _smallest_card(nodes: Sequence[Resources]) -> Card:
    """Each node is asked, so an old driver is also named before any model is fetched."""
    ask = ray.remote(num_cpus=0, max_calls=1)(card_here)
    # Ray gives each node a resource that is named for its address.
    names = (next(name for name in node if name.startswith("node:")) for node in nodes)
    return min(ray.get([ask.options(resources={name: 0.001}).remote() for name in names]))


def _named_card(kind: str | None) -> Card:
    if kind not in CARDS:
        logger.warning(
            "No node with a card is up, so batches are sized for an L4. For larger ones, set "
            "`accelerator_type` to one of %s, or deploy again once a node is up.",
            ", ".join(CARDS),
        )
    return CARDS.get(kind or "", CARDS["L4"])


def shortfall(config: AppConfig, shares: Sequence[float], nodes: Sequence[Resources]) -> str | None:
    """Why the first replicas cannot all be placed on these nodes, if they cannot."""
    kind = config.accelerator_type
    cards = [_cards(node, kind) for node in nodes]
    free = [[1.0] * count for count in cards]
    pairs = zip(config.models, shares, strict=True)
    replicas = [(share, m.label) for m, share in pairs for _ in range(max(m.replicas.min, 1))]
    for share, name in sorted(replicas, reverse=True):
        each, count = min(share, 1), math.ceil(share)
        fitting = ((n, [i for i, room in enumerate(n) if room >= each - 1e-9]) for n in free)
        node, chosen = next(((n, c) for n, c in fitting if len(c) >= count), ([], []))
        if len(chosen) < count:
            return (
                f"{name} needs {share:g} {kind or 'GPU'} cards on one node, and there is no room: "
                f"the config asks for {sum(s for s, _ in replicas):g} in all, and the cluster has "
                f"{sum(cards)}. Lower `replicas` or `tensor_parallel_size`, choose the config for "
                "your card, or set `wait_for_nodes: true` if more nodes will join."
            )
        for index in chosen[:count]:
            node[index] -= each
    return None


def scaling(replicas: Replicas, target: int) -> dict[str, Any]:
    """Serve's options for a replica count; `target` is the load of one busy replica."""
    if replicas.min == replicas.max:
        return {"num_replicas": replicas.min}
    return {
        "autoscaling_config": {
            "min_replicas": replicas.min,
            "initial_replicas": max(replicas.min, 1),  # so that a broken model shows at once
            "max_replicas": replicas.max,
            "target_ongoing_requests": replicas.target or target,
            "look_back_period_s": 10,
            "metrics_interval_s": 2,
            "upscale_delay_s": 5,
            "downscale_delay_s": replicas.idle_seconds,
        }
    }
