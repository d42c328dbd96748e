"""How many replicas each stage gets, and what each asks of the cluster."""

import math
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

from deployments.config import AppConfig, ModelConfig, Replicas

Resources = Mapping[str, float]
# Ray's CPUs are bookkeeping. Claiming few lets every stage fit on a two-core laptop.
CPU_SHARE = 0.05


def uses_gpu(config: AppConfig) -> bool:
    """Decided by which vLLM is installed, since a cluster's GPU nodes may not be up yet."""
    if config.device != "auto":
        return config.device == "gpu"
    return any("cpu" not in build.version for build in metadata.distributions(name="vllm"))


def gpu_shares(models: Sequence[ModelConfig], cards: int) -> list[float]:
    """Each model's cards per replica. Those that name no share divide what the others leave."""
    stated = [m.tensor_parallel_size if m.tensor_parallel_size > 1 else m.gpu_share for m in models]
    counts = [(max(m.replicas.min, 1), share) for m, share in zip(models, stated, strict=True)]
    left = cards - sum(count * share for count, share in counts if share)
    others = sum(count for count, share in counts if not share)
    even = 1.0
    if others and left > 0.01:
        even = 1 / math.ceil(others / int(left)) if left >= 1 else left / others
    return [share or math.floor(100 * even) / 100 for share in stated]


def shortfall(config: AppConfig, shares: Sequence[float], nodes: Sequence[Resources]) -> str | None:
    """Why the first replicas cannot all be placed on these nodes, if they cannot."""
    kind = config.accelerator_type
    cards = [int(n.get("GPU", 0)) for n in nodes if not kind or f"accelerator_type:{kind}" in n]
    free = [[1.0] * count for count in cards]
    pairs = zip(config.models, shares, strict=True)
    replicas = [(share, m.label) for m, share in pairs for _ in range(max(m.replicas.min, 1))]
    for share, name in sorted(replicas, reverse=True):
        each, count = min(share, 1), math.ceil(share)
        fitting = (
            (node, [i for i, room in enumerate(node) if room >= each - 1e-9]) for node in free
        )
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


def one_for_every(cores: int, available: float) -> Replicas:
    """To start with; under load, up to twice as many."""
    return Replicas(
        min=min(max(int(available // cores), 1), 8), max=max(int(2 * available // cores), 1)
    )
