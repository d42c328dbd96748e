"""What every family provides. A family is all that is particular to one kind of model."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol

from PIL import Image
from tokenizers import Tokenizer

from processors import footprint, loops
from processors.checkpoint import Checkpoint
from processors.decoding import Vocabulary
from processors.errors import ServeError, quote, unknown
from processors.footprint import Footprint
from processors.layout import Block
from processors.messages import Answer, Ask, Chat, Frame, Pixels, Sampling, Task, Tokenized
from processors.results import Box, Region, Size
from processors.sampling import bad_word_ids, check_tokens

FOUR_LOCATIONS = re.compile(r"<loc_(\d{1,4})>" * 4)
LONGEST_DEFAULT_CONTEXT = 32_768  # more would not fit the cache of a small card


@dataclass(frozen=True)
class Setup:
    """What a family is built from."""

    checkpoint: Checkpoint
    tokenizer: Checkpoint
    context: int | None = None  # the config's own max_model_len
    max_pixels: int | None = None


@dataclass(frozen=True)
class Reading:
    """What a parser made of an answer."""

    text: str | None
    regions: list[Region] = field(default_factory=list)
    blocks: Sequence[Block] = ()
    understood: bool = True


class Prompter(Protocol):
    """Makes a model's prompts: its family does, or else vLLM's renderer."""

    placeholders: str  # a pattern: what callers type for an image
    takes_typed_placeholders: bool  # as they stand; else they become image parts first

    @property
    def context(self) -> int: ...

    def build_prompt(self, chat: Chat, images: Sequence[Pixels]) -> Tokenized: ...

    def encode(self, text: str, add_special_tokens: bool) -> list[int]: ...


class Family(ABC):
    """Cheap to build: files are read when a stage first needs them."""

    name: ClassVar[str]
    tasks: ClassVar[tuple[Task, ...]] = ()
    last_location: ClassVar[int | None] = None  # the highest N in the model's <loc_N>
    needs_image: ClassVar[bool] = False
    overflows_float16: ClassVar[bool] = False
    rendered_by_vllm: ClassVar[bool] = False
    stop_ids: ClassVar[tuple[int, ...]] = ()  # end tokens that vLLM would not find by itself
    placeholders = "<image>"
    takes_typed_placeholders = False
    # Patterns: how an answer gives a place, and what in it is not text.
    coordinates: ClassVar[bytes] = rb"(?:<loc_\d+>)+"
    markup: ClassVar[bytes] = rb"</?\w+>"

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.checkpoint = setup.checkpoint

    @classmethod
    @abstractmethod
    def matches(cls, setup: Setup) -> bool: ...

    @abstractmethod
    def preprocess(self, image: Image.Image) -> Pixels: ...

    def preprocess_for_chat(self, image: Image.Image, options: Mapping[str, int]) -> Pixels:
        if options:
            raise ServeError("This model takes no `mm_processor_kwargs`. Leave them out.")
        return self.preprocess(image)

    def build_prompt(self, chat: Chat, images: Sequence[Pixels]) -> Tokenized:
        """Needed unless the family is rendered by vLLM."""
        raise NotImplementedError

    def postprocess(self, ask: Ask, answer: Answer, frame: Frame) -> Reading:
        """Needed if the family has tasks."""
        raise NotImplementedError

    def write_region(self, region: Box, size: Size) -> str:
        """A region in pixels, as the model's prompts spell it. Needed if a task takes one."""
        raise NotImplementedError

    def recognise(self, text: str) -> Ask | None:
        """The task that a chat message asks for, so that its answer can be parsed."""
        return self.known_prompt(text)

    def known_prompt(self, text: str) -> Ask | None:
        for task in self.tasks:
            before, takes_input, after = task.prompt.strip().partition("{}")
            around = takes_input and before and text.startswith(before) and text.endswith(after)
            if around or (text and text == before):
                return Ask(task, task.token or task.name, text[len(before) :].removesuffix(after))
        return None

    def loop_start(self, ask: Ask, text: bytes, ended: bool) -> int | None:
        """Where the answer begins to repeat itself without end, if it does."""
        return loops.find(text, self.coordinates, drifting=ask.task.reads_page, ended=ended)

    def check(self) -> None:
        """Read the files now, so that a broken one stops the start and not a request."""
        _ = self.context, self.vocabulary

    def find_task(self, name: str) -> tuple[Task, str] | None:
        """The listed task that a name stands for, and any input written after it."""
        for task in self.tasks:
            if name == task.name:
                return task, ""
            if task.token and name.startswith(task.token):
                return task, name.removeprefix(task.token)
        return None

    def improvise(self, name: str, text: str) -> Ask | None:
        """An unlisted task, for models whose fine-tunes bring their own."""
        return None

    def ask(self, name: str, text: str = "", region: Box | None = None) -> Ask:
        """Check a task and its input."""
        found = self.find_task(name)
        if found is None:
            ask = self.improvise(name, text)
            if ask is None:
                raise unknown_task(name, self.tasks)
            if region:
                raise ServeError(
                    f"{quote(name)} is not a listed task, so write its region into `text`, "
                    "as four <loc_N> tokens.",
                    code="bad_task",
                )
            return ask
        task, inline = found
        name = name.removesuffix(inline)
        if inline.strip() and text:
            raise ServeError(
                f"{name} has input both in `task` and in `text`. Give it once.", code="bad_task"
            )
        text = (text or inline).strip()
        if task.takes == "region" and text and not region:
            return Ask(task, name, self._locations(name, text))
        given = [kind for kind, value in (("text", text), ("region", region)) if value]
        if given != ([task.takes] if task.takes else []):
            raise self._wrong_input(name, task, given)
        return Ask(task, name, text, region)

    def instruction(self, ask: Ask, size: Size) -> str:
        given = self.write_region(_inside(ask.region, size), size) if ask.region else ask.text
        return ask.task.prompt.replace("{}", given)

    def sampling_for(
        self, tokenized: Tokenized, prompter: Prompter, requested: Sampling
    ) -> Sampling:
        """The caller's sampling over the family's, within the room left in the context."""
        used, context = len(tokenized.decoder_ids or tokenized.ids), prompter.context
        if used >= context:
            raise too_long(used, context)
        defaults = dict(self.default_sampling)
        if not requested.get("ignore_eos"):
            defaults["stop_token_ids"] = list(self.stop_ids)
        sampling = defaults | dict(requested)
        for both in defaults.keys() & requested.keys() & {"bad_words", "stop_token_ids"}:
            sampling[both] = [*defaults[both], *requested[both]]
        sampling["max_tokens"] = min(context - used, sampling.get("max_tokens", context))
        words = sampling.pop("bad_words", ())
        sampling["bad_word_ids"] = bad_word_ids(words, lambda word: prompter.encode(word, False))
        check_tokens(tokenized, sampling, self.text_config.get("vocab_size"))
        return sampling

    @property
    def default_sampling(self) -> Sampling:
        return {"temperature": 0}

    @property
    def sees(self) -> bool:
        return True

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    @property
    def engine_args(self) -> Mapping[str, Any]:
        return {}

    @cached_property
    def text_config(self) -> dict[str, Any]:
        return self.checkpoint.config | self.checkpoint.config.get("text_config", {})

    @cached_property
    def context(self) -> int:
        positions = self.text_config.get("max_position_embeddings", LONGEST_DEFAULT_CONTEXT)
        return self.setup.context or min(positions, LONGEST_DEFAULT_CONTEXT)

    @cached_property
    def footprint(self) -> Footprint:
        return footprint.of_decoder(self.checkpoint, self.text_config, self.context)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self.setup.tokenizer.tokenizer()

    @cached_property
    def generation_config(self) -> dict[str, Any]:
        return self.checkpoint.json("generation_config.json")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        hidden = set(self.stop_ids)
        for config in (self.text_config, self.generation_config):
            for ids in (config.get("bos_token_id"), config.get("eos_token_id")):
                hidden.update([ids] if isinstance(ids, int) else ids or ())
        return Vocabulary.of(self.tokenizer, hidden)

    def _locations(self, name: str, text: str) -> str:
        tokens = "".join(text.split())
        if match := FOUR_LOCATIONS.fullmatch(tokens):
            x1, y1, x2, y2 = bins = list(map(int, match.groups()))
            if self.last_location and x1 <= x2 and y1 <= y2 and max(bins) <= self.last_location:
                return write_locations(bins)
        spelled = f", or `text` as four such <loc_N>, N up to {self.last_location}"
        raise ServeError(
            f"{quote(text)} is not a region. {name} needs `region` as [x1, y1, x2, y2] in pixels, "
            f"top left corner first{spelled if self.last_location else ''}.",
            code="bad_task",
        )

    def _wrong_input(self, name: str, task: Task, given: list[str]) -> ServeError:
        extra = next((kind for kind in given if kind != task.takes), None)
        if extra is None:
            example = "[x1, y1, x2, y2], in pixels" if task.takes == "region" else '"a red car"'
            return ServeError(f"{name} needs `{task.takes}`, such as {example}.", code="bad_task")
        others = ", ".join(other.name for other in self.tasks if other.takes == extra)
        instead = f", or use one of: {others}" if others else ""
        return ServeError(
            f"{name} takes no `{extra}` here. Leave it out{instead}.", code="bad_task"
        )


def write_locations(bins: Sequence[int]) -> str:
    return "".join(f"<loc_{n}>" for n in bins)


def unknown_task(name: str, tasks: Sequence[Task]) -> ServeError:
    if not tasks:
        return ServeError(
            "This model has no tasks. Call /v1/chat/completions.", code="unknown_task"
        )
    names = [task.name for task in tasks] + [task.token for task in tasks if task.token]
    return ServeError(unknown("task", name, names), code="unknown_task")


def too_long(used: int | str, limit: int) -> ServeError:
    return ServeError(
        f"The prompt is {used} tokens long, images included, and the model's context holds "
        f"{limit}. Send less text or fewer images.",
        code="context_length_exceeded",
    )


def _inside(region: Box, size: Size) -> Box:
    x1, y1, x2, y2 = region
    box = max(x1, 0), max(y1, 0), min(x2, size.width), min(y2, size.height)
    fractions = max(region) <= 1 < min(size.width, size.height)
    if box[0] >= box[2] or box[1] >= box[3] or fractions:
        raise ServeError(
            f"The region {list(region)} covers no part of the {size.width} x {size.height} image. "
            "Give [x1, y1, x2, y2] in pixels, top left corner first."
        )
    return box
