"""Each engine's share of a card and its batch, and all of Ray's settings that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.config import Replicas
from vlmserve.deployments.placement.cards import Card
from vlmserve.deployments.placement.shares import fewest_cards, gpu_shares
from vlmserve.processors.families.footprint import FILLED, GRAPH_BYTES, SAMPLER_BYTES

GIB = 2**30
DRIVER_GIB = 0.75  # what CUDA and its libraries take in each process, unseen by torch
CPU_CACHE_BYTES = GIB
LEAST_BATCH, CPU_BATCH, GPU_BATCH = 8, 128, 512  # vLLM captures graphs for up to 512 requests
PIXEL_BYTES = 2.5 * GIB  # a batch's images stay in the host's memory until they are answered
MOST_STEP_TOKENS = 20_480


@dataclass(frozen=True)
class Size:
    """Of one engine replica."""

    cards: float  # none on a CPU
    batch: int  # requests that run at once
    step_tokens: int
    replicas: Replicas

    def __str__(self) -> str:
        cards = f", {self.step_tokens} tokens a step, {self.cards:g} cards" if self.cards else ""
        return f"a batch of {self.batch}{cards}"

    @property
    def target(self) -> int:
        """The requests for each replica above which one is added: before the batch is full."""
        return self.replicas.target or math.ceil(0.75 * self.batch)

    @property
    def held(self) -> int:
        """Its batch, and those that are next. The rest wait for whichever replica has room."""
        return max(self.batch + max(self.batch // 2, 8), 2 * self.target)

    @property
    def pages_in_flight(self) -> int:
        """One document fills a card. On a CPU, more pages at once only make each one later."""
        return self.batch if self.cards else min(self.batch, 4)

    def decoded_jobs(self, engines: int, ingresses: int) -> int:
        """How many jobs with images one ingress lets past, with so many replicas running."""
        return max(math.ceil(self.held * engines / ingresses), self.pages_in_flight, 32)


def on_cpu(model: ServedModel) -> Size:
    footprint, engine = model.spec.footprint, model.config.engine
    cache = engine.get("kv_cache_memory_bytes") or CPU_CACHE_BYTES
    fitting = cache // max(1, 2 * footprint.cache * footprint.usual_tokens)
    return _size(model, 0, min(fitting, CPU_BATCH), _least_step(model))


def on_cards(models: Sequence[ServedModel], card: Card, count: int | None) -> list[Size]:
    """With no `count`, the cluster gets cards as they are asked for, so few are asked for."""
    needs = [Needs(model, card) for model in models]
    configs, least = [model.config for model in models], [need.least_share for need in needs]
    shares = fewest_cards(configs, least) if count is None else gpu_shares(configs, least, count)
    return [need.size(share) for need, share in zip(needs, shares, strict=True)]


def utilization(share: float, card: Card) -> float:
    """vLLM's gpu_memory_utilization for a share: what torch may fill of the whole card."""
    return max(0.001, FILLED * (min(share, 1) - DRIVER_GIB / card.gib))


def dtype(model: ServedModel, card: Card) -> str:
    overflows = model.spec.overflows_float16 and not card.has_bfloat16
    return model.config.engine.get("dtype", "float32" if overflows else "auto")


class Needs:
    """A model's bytes on each of its cards. Estimates: the engine measures them as it starts."""

    def __init__(self, model: ServedModel, card: Card) -> None:
        self.model, self.card, self.footprint = model, card, model.spec.footprint
        self.width = 4 if dtype(model, card) in ("float", "float32") else 2
        self.split_width = self.width / model.config.tensor_parallel_size
        self.per_token = self.footprint.cache * self.split_width
        self.sampler = self.footprint.vocabulary * (SAMPLER_BYTES + 4 + 2 * self.width)

    def before_cache(self, step_tokens: int) -> float:
        work = self.footprint.step_work(step_tokens) * self.width
        return self.footprint.weights * self.split_width + work + GRAPH_BYTES

    @property
    def least_share(self) -> float:
        """For the smallest step, and the longest request. Zero if the model's size is not known."""
        if not self.footprint.weights:
            return 0
        engine, step = self.model.config.engine, _least_step(self.model)
        longest = self.per_token * self.footprint.longest_tokens
        cache = engine.get("kv_cache_memory_bytes") or longest
        sampler = self.sampler * (engine.get("max_num_seqs") or LEAST_BATCH)
        needed = (self.before_cache(step) + cache + sampler) / GIB
        return (needed / FILLED + DRIVER_GIB) / self.card.gib

    def size(self, share: float) -> Size:
        engine, least = self.model.config.engine, _least_step(self.model)
        part = engine.get("gpu_memory_utilization") or utilization(share, self.card)
        room = part * self.card.gib * GIB
        # Larger cards are faster too, so a step takes about as long on each.
        most = min(MOST_STEP_TOKENS, 1024 * math.ceil(self.card.gib / 4))
        # A larger step may take a third of what the longest request leaves.
        spare = room - self.before_cache(least) - self.per_token * self.footprint.longest_tokens
        steps = range(most, least, -1024)
        step = engine.get("max_num_batched_tokens") or next(
            (n for n in steps if self.before_cache(n) - self.before_cache(least) < spare / 3), least
        )
        cache = engine.get("kv_cache_memory_bytes") or room - self.before_cache(step)
        fitting = cache // max(1, self.per_token * self.footprint.usual_tokens + self.sampler)
        return _size(self.model, share, min(int(fitting), GPU_BATCH), step)


def _least_step(model: ServedModel) -> int:
    engine, spec = model.config.engine, model.spec
    splits = engine.get("enable_chunked_prefill") is not False
    # A step must hold a whole context, unless vLLM may split it. With an encoder it never does.
    whole = 0 if splits and not spec.text_config.get("is_encoder_decoder") else spec.context
    return engine.get("max_num_batched_tokens") or max(spec.footprint.least_step, whole)


def _size(model: ServedModel, cards: float, fitting: int, step_tokens: int) -> Size:
    in_host = int(PIXEL_BYTES // max(1, 3 * model.spec.footprint.tower.pixels))
    batch = model.config.engine.get("max_num_seqs") or max(
        LEAST_BATCH, min(fitting, in_host, step_tokens)
    )
    # A step has a token for each running request.
    return Size(cards, batch, max(step_tokens, batch), model.config.replicas)
