"""Divides cards among models. `needs` are the least parts of a card that they can run in."""

import math
from collections.abc import Sequence

from vlmserve.deployments.config import ModelConfig


def gpu_shares(models: Sequence[ModelConfig], needs: Sequence[float], cards: int) -> list[float]:
    """Each model's cards per replica. Those that name no share divide what the others leave."""
    shares = {n: share for n, model in enumerate(models) if (share := _stated(model))}
    copies = [max(model.replicas.min, 1) for model in models]
    while rest := [n for n in range(len(models)) if n not in shares]:
        left = cards - sum(copies[n] * share for n, share in shares.items())
        count = sum(copies[n] for n in rest)
        if left < 0.01:  # `shortfall` says so
            shares |= dict.fromkeys(rest, 1)
        elif left < 2:
            # On one card, each gets what it needs and an even part of what is then spare.
            room = min(left, 1)
            wants = {n: needs[n] or room / count for n in rest}
            wanted = sum(copies[n] * wants[n] for n in rest)
            scale, spare = min(1, room / wanted), max(0, room - wanted) / count
            shares |= {n: _rounded(wants[n] * scale + spare) for n in rest}
        else:
            # Ray picks the card, so shares of several cards fit for certain only if they are even.
            even, largest = 1 / math.ceil(count / int(left)), max(rest, key=needs.__getitem__)
            shares |= {largest: 1} if needs[largest] > even else dict.fromkeys(rest, _rounded(even))
    return [shares[n] for n in range(len(models))]


def fewest_cards(models: Sequence[ModelConfig], needs: Sequence[float]) -> list[float]:
    # A second replica is wanted for its speed, which half a card would not add.
    models = [
        m.model_copy(update={"gpu_share": 1}) if m.replicas.min > 1 and not _stated(m) else m
        for m in models
    ]
    cards = 1
    while True:
        shares = gpu_shares(models, needs, cards)
        rows = list(zip(models, shares, needs, strict=True))
        placed = sum(max(m.replicas.min, 1) * share for m, share, _ in rows) <= cards + 1e-9
        if placed and all(_stated(m) or share >= _rounded(min(need, 1)) for m, share, need in rows):
            return shares
        cards += 1


def _stated(model: ModelConfig) -> float | None:
    return model.tensor_parallel_size if model.tensor_parallel_size > 1 else model.gpu_share


def _rounded(share: float) -> float:
    return max(1, math.floor(1000 * share + 1e-6)) / 1000
