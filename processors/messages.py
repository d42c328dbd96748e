"""What the stages send each other: a Job is Prepared, then Generated, then Parsed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from vlmserve.protocol.tasks import Box, FinishReason, Region, Result, Size, Usage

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
class TaskCall:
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
    calls: tuple[TaskCall, ...] = ()
    chat: Chat | None = None
    sampling: Sampling = field(default_factory=dict)
    blocks: bool = False  # wants the blocks of its page
    crops: bool = False  # and the pictures among them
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
class Prompt:
    """One input of the model. A blank page's has no ids, and the model never sees it."""

    ids: Sequence[int]
    images: tuple[tuple[Pixels, range], ...] = ()  # each with its place in the ids
    image_id: int | None = None  # within those places, the id that takes an embedding
    decoder_ids: tuple[int, ...] | None = None  # if set, `ids` go to an encoder
    rendered: Any = None  # if set, vLLM's own renderer made this input from the images
    call: TaskCall | None = None  # None for a conversation that is no known task
    sampling: Sampling = field(default_factory=dict)


@dataclass(frozen=True)
class Prepared:
    """All of a job's prompts. They go to one replica, to share the vision pass."""

    frame: Frame | None  # None unless there is exactly one image
    prompts: tuple[Prompt, ...]
    seconds: float = 0  # spent making it
    retried: bool = False  # a replica has been lost under it before


class Token(NamedTuple):
    id: int
    data: bytes
    logprob: float | None = None
    top: tuple["Token", ...] = ()  # the likeliest tokens at this place


def text_of(tokens: Iterable[Token]) -> str:
    return b"".join(token.data for token in tokens).decode(errors="replace")


@dataclass(frozen=True)
class Delta:
    """More of a completion that is being streamed. It ends on a whole character."""

    index: int
    tokens: Sequence[Token]


@dataclass(frozen=True)
class Completion:
    """What the model wrote for one prompt."""

    call: TaskCall | None
    tokens: Sequence[Token]
    finish_reason: FinishReason
    good: int | None = None  # in a loop, how many tokens came before its first repeat
    ids: Sequence[int] = ()  # all that was generated, start and end tokens included

    @property
    def text(self) -> str:
        return text_of(self.tokens)

    @property
    def cut(self) -> bool:
        return self.finish_reason != "stop"


@dataclass(frozen=True)
class Generated:
    frame: Frame | None
    completions: tuple[Completion, ...]
    usage: Usage
    seconds: dict[str, float]  # by stage


@dataclass(frozen=True)
class Block:
    label: str
    box: Box | None  # a model sometimes gives text without a place
    text: str  # HTML for a table, LaTeX for a formula
    markdown: str
    words: Sequence[tuple[str, float]] = ()  # each with the model's confidence, if asked for
    crop: bytes | None = None  # a picture as JPEG, if asked for


@dataclass(frozen=True)
class Parsed:
    """What one completion says, in pixels of the original."""

    text: str | None = None
    regions: list[Region] = field(default_factory=list)
    blocks: Sequence[Block] = ()
    understood: bool = True


@dataclass(frozen=True)
class Finished:
    """A job that has been through all the stages."""

    generated: Generated
    parsed: Sequence[Parsed]  # one for each completion

    @cached_property
    def results(self) -> list[Result | None]:
        """As callers get them. A conversation that is no known task has None."""
        frame = self.generated.frame
        return [
            Result(
                task=completion.call.name,
                text=parsed.text,
                regions=parsed.regions,
                finish_reason=completion.finish_reason,
                partial=completion.cut or not parsed.understood or bool(frame.fault),
                raw=completion.text,
            )
            if completion.call and frame
            else None
            for completion, parsed in zip(self.generated.completions, self.parsed, strict=True)
        ]
