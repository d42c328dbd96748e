"""What the stages send each other: Job, Prompt, Generation and Outcome, and their parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from processors.results import Box, FinishReason, Result, Size, Usage

Sampling = Mapping[str, Any]  # fields of vLLM's SamplingParams
Source = bytes | str  # a file's content, or its URL


@dataclass(frozen=True)
class Task:
    """One thing that a family can do."""

    name: str  # means the same on every model that has it
    prompt: str  # "{}" stands for the input
    output: str  # tells the family's parser what to expect
    takes: Literal["text", "region"] | None = None
    token: str | None = None  # the model's own name for it


@dataclass(frozen=True)
class Ask:
    """A task with its input."""

    task: Task
    name: str  # as the caller wrote it
    text: str = ""
    region: Box | None = None


@dataclass(frozen=True)
class Job:
    model: str
    image: Source
    asks: tuple[Ask, ...]
    sampling: Sampling = field(default_factory=dict)


@dataclass(frozen=True)
class Pixels:
    """An image as the model's device takes it."""

    data: np.ndarray  # uint8, height x width x 3
    digest: str  # of the data and the plan: vLLM's caches trust it
    plan: tuple[int, ...] = ()  # the sizes that the device resizes it to


@dataclass(frozen=True)
class Tokenized:
    """A prompt that is ready for the engine."""

    ids: Sequence[int]
    images: tuple[tuple[Pixels, range], ...] = ()  # each with its place in the ids
    image_id: int | None = None  # within those places, the id that takes an embedding
    decoder_ids: tuple[int, ...] | None = None  # if set, `ids` go to an encoder


@dataclass(frozen=True)
class Query:
    ask: Ask
    tokenized: Tokenized
    sampling: Sampling


@dataclass(frozen=True)
class Prompt:
    """All of an image's queries. They go to one replica, to share the vision pass."""

    size: Size
    queries: tuple[Query, ...]


class Token(NamedTuple):
    id: int
    data: bytes
    logprob: float | None = None


@dataclass(frozen=True)
class Answer:
    ask: Ask
    tokens: Sequence[Token]
    finish_reason: FinishReason


@dataclass(frozen=True)
class Generation:
    model: str
    size: Size
    answers: tuple[Answer, ...]
    usage: Usage


@dataclass(frozen=True)
class Outcome:
    size: Size
    results: tuple[Result, ...]
    usage: Usage
