"""How many replicas each stage gets, and what each asks of the cluster."""

import math
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from deployments.config import AppConfig, ModelConfig, Replicas

# Ray's CPUs are bookkeeping. Claiming few lets every stage fit on a two-core laptop.
CPU_SHARE = 0.05


def uses_gpu(config: AppConfig) -> bool:
    """Decided by which vLLM is installed, since a cluster's GPU nodes may not be up yet."""
    if config.device != "auto":
        return config.device == "gpu"
    return any("cpu" not in build.version for build in metadata.distributions(name="vllm"))


def gpu_shares(models: Sequence[ModelConfig], cards: int) -> list[float]:
    """Each model's cards per replica. Single-card replicas share when there are too few."""
    single = sum(max(m.replicas.min, 1) for m in models if m.tensor_parallel_size == 1)
    taken = sum(
        m.replicas.min * m.tensor_parallel_size for m in models if m.tensor_parallel_size > 1
    )
    per_card = math.ceil(single / (cards - taken)) if single and cards > taken else 1
    share = math.floor(100 / per_card) / 100
    return [share if m.tensor_parallel_size == 1 else m.tensor_parallel_size for m in models]


def scaling(replicas: Replicas, target: int) -> dict[str, Any]:
    """Serve's options for a replica count; `target` is the load of one busy replica."""
    if replicas.min == replicas.max:
        return {"num_replicas": replicas.min}
    return {
        "autoscaling_config": {
            "min_replicas": replicas.min,
            "initial_replicas": max(replicas.min, 1),  # so that a broken model shows at once
            "max_replicas": replicas.max,
            "target_ongoing_requests": target,
        }
    }


def one_for_every(cores: int, available: float) -> Replicas:
    count = min(max(int(available // cores), 1), 8)
    return Replicas(min=count, max=count)
