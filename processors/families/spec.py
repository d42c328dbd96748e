"""What a model is: its files, tokens, context and size, and how its engine must be started."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from tokenizers import Tokenizer

from vlmserve.processors.families import footprint
from vlmserve.processors.families.checkpoint import Checkpoint
from vlmserve.processors.families.footprint import Footprint
from vlmserve.processors.messages import Sampling
from vlmserve.processors.tokens.decoding import Vocabulary

LONGEST_DEFAULT_CONTEXT = 32_768  # more would not fit the cache of a small card


@dataclass(frozen=True)
class Setup:
    """What a config says of a model."""

    checkpoint: Checkpoint
    tokenizer: Checkpoint
    context: int | None = None  # the config's own max_model_len
    max_pixels: int | None = None


class Spec:
    """Cheap to build: files are read when a stage first needs them."""

    model_type: ClassVar[str | None] = None  # in the config.json of those that it serves
    sees = True
    needs_image: ClassVar[bool] = False
    overflows_float16: ClassVar[bool] = False
    stop_ids: ClassVar[tuple[int, ...]] = ()  # end tokens that vLLM would not find by itself
    default_sampling: Sampling = {"temperature": 0}
    engine_args: Mapping[str, Any] = {}

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.checkpoint = setup.checkpoint

    def matches(self) -> bool:
        return self.model_type in (None, self.checkpoint.config.get("model_type"))

    def check(self) -> None:
        """Read the files now, so that a broken one stops the start and not a request."""
        _ = self.context, self.vocabulary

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
