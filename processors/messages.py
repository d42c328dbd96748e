"""What the stages send each other: Job, Prompt, Generation and Outcome, and their parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from processors.layout import Block
from processors.results import Box, FinishReason, Result, Size, Usage

if TYPE_CHECKING:
    import numpy as np

Sampling = Mapping[str, Any]  # fields of vLLM's SamplingParams
PAGE_TASKS = ("layout", "ocr_lines", "ocr")  # those that transcribe a whole page, best first
IMAGE_PART: Mapping[str, str] = {"type": "image"}


@dataclass(frozen=True)
class Page:
    """One page of a document that lies in the object store."""

    document: Any  # awaits to the file's bytes
    index: int


Source = bytes | str | Page  # a file's content, its URL, or a page


@dataclass(frozen=True)
class Task:
    """One thing that a family can do."""

    name: str  # means the same on every model that has it
    prompt: str  # "{}" stands for the input
    output: str  # tells the family's parser what to expect
    takes: Literal["text", "region"] | None = None
    token: str | None = None  # the model's own name for it

    @property
    def reads_page(self) -> bool:
        return self.name in PAGE_TASKS

    @property
    def writes_markdown(self) -> bool:
        return self.output in ("page", "markdown")


@dataclass(frozen=True)
class Ask:
    """A task with its input."""

    task: Task
    name: str  # as the caller wrote it
    text: str = ""
    region: Box | None = None


@dataclass(frozen=True)
class Chat:
    """A conversation as templates take it: each content is a list of text and image parts."""

    messages: Sequence[Mapping[str, Any]]
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    template_options: Mapping[str, Any] = field(default_factory=dict)
    image_options: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def about_image(cls, text: str) -> "Chat":
        return cls([{"role": "user", "content": [IMAGE_PART, {"type": "text", "text": text}]}])

    @property
    def texts(self) -> list[str]:
        return [part.get("text", "") for message in self.messages for part in message["content"]]

    @property
    def last_text(self) -> str:
        return "".join(part.get("text", "") for part in self.messages[-1]["content"]).strip()


@dataclass(frozen=True)
class Job:
    """Either tasks on one image, or a conversation with any number."""

    model: str
    images: tuple[Source, ...]
    asks: tuple[Ask, ...] = ()
    chat: Chat | None = None
    sampling: Sampling = field(default_factory=dict)
    suspect: bool = False  # its file may be what killed a replica, so try it in a spare process


@dataclass(frozen=True)
class Frame:
    """The upright original, to which all coordinates refer."""

    size: Size
    dpi: int | None = None
    fault: str | None = None  # why the image does not show all that the file holds
    plan: tuple[int, ...] = ()  # the sizes that the model saw it at


@dataclass(frozen=True)
class Pixels:
    """An image as the model's device takes it."""

    data: "np.ndarray"  # uint8, height x width x 3
    digest: str  # of the data and the plan: vLLM's caches trust it
    plan: tuple[int, ...] = ()  # the sizes that the device resizes it to


@dataclass(frozen=True)
class Tokenized:
    """A prompt that is ready for the engine."""

    ids: Sequence[int]
    images: tuple[tuple[Pixels, range], ...] = ()  # each with its place in the ids
    image_id: int | None = None  # within those places, the id that takes an embedding
    decoder_ids: tuple[int, ...] | None = None  # if set, `ids` go to an encoder
    rendered: Any = None  # if set, vLLM's own renderer made this input from the images


@dataclass(frozen=True)
class Query:
    ask: Ask | None  # None for a conversation that is no known task
    tokenized: Tokenized | None  # None for a blank page, which the model never sees
    sampling: Sampling


@dataclass(frozen=True)
class Prompt:
    """All of an image's queries. They go to one replica, to share the vision pass."""

    frame: Frame | None  # None unless there is exactly one image
    queries: tuple[Query, ...]
    seconds: float = 0  # spent making it
    retried: bool = False  # a replica has been lost under it before


class Token(NamedTuple):
    id: int
    data: bytes
    logprob: float | None = None
    top: tuple["Token", ...] = ()  # the likeliest tokens at this place


@dataclass(frozen=True)
class Delta:
    """More of an answer that is being streamed. It ends on a whole character."""

    index: int
    tokens: Sequence[Token]


@dataclass(frozen=True)
class Answer:
    ask: Ask | None
    tokens: Sequence[Token]
    finish_reason: FinishReason
    good: int | None = None  # in a loop, how many tokens came before its first repeat
    ids: Sequence[int] = ()  # all that was generated, start and end tokens included

    @property
    def cut(self) -> bool:
        return self.finish_reason != "stop"


@dataclass(frozen=True)
class Generation:
    frame: Frame | None
    answers: tuple[Answer, ...]
    usage: Usage
    seconds: dict[str, float]  # by stage


@dataclass(frozen=True)
class Wanted:
    """What Postprocess should send back beside the results."""

    model: str
    answers: bool = False  # the tokens themselves
    blocks: bool = False
    words: bool = False  # each block's words, with the model's confidence
    crops_from: Page | None = None


@dataclass(frozen=True)
class Finding:
    """What was made of one answer."""

    result: Result | None  # None for a conversation that is no known task
    blocks: Sequence[Block] = ()
    answer: Answer | None = None


@dataclass(frozen=True)
class Outcome:
    frame: Frame | None
    findings: tuple[Finding, ...]
    usage: Usage
