"""How a model is prompted: images become its pixels, and a conversation its ids."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import ClassVar

from PIL import Image

from vlmserve.processors.families.spec import Spec
from vlmserve.processors.messages import Chat, Pixels, Prompt
from vlmserve.protocol.errors import ServeError


class Prompter(ABC):
    placeholders = "<image>"  # a pattern: what callers type for an image
    takes_typed_placeholders = False  # as they stand; else they become image parts first

    def __init__(self, spec: Spec) -> None:
        self.spec, self.context = spec, spec.context

    @abstractmethod
    def pixels(self, image: Image.Image) -> Pixels: ...

    def chat_pixels(self, image: Image.Image, options: Mapping[str, int]) -> Pixels:
        if options:
            raise ServeError("This model takes no `mm_processor_kwargs`. Leave them out.")
        return self.pixels(image)

    @abstractmethod
    def build(self, chat: Chat, images: Sequence[Pixels]) -> Prompt: ...

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return list(self.spec.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


class TemplatePrompter(Prompter):
    """The prompt comes from a chat template, with a run of slots for each image."""

    placeholder: ClassVar[str]  # what the template writes for an image
    image_token: ClassVar[str]  # the token that takes an image's embedding

    @abstractmethod
    def image_text(self, pixels: Pixels) -> str:
        """What replaces an image's placeholder."""

    @cached_property
    def template(self) -> str:
        return self.spec.checkpoint.chat_template

    def build(self, chat: Chat, images: Sequence[Pixels]) -> Prompt:
        text = self._render(chat)
        if not images:
            return Prompt(self.encode(text))
        first, *rest = text.split(self.placeholder)
        if len(rest) != len(images):
            raise ServeError(
                f"The prompt has {len(rest)} image placeholders for {len(images)} images."
            )
        ids, places = self.encode(first), []
        for pixels, after in zip(images, rest, strict=True):
            slots = self._encode_slots(self.image_text(pixels))
            places.append((pixels, range(len(ids), len(ids) + len(slots))))
            ids += slots + self.encode(after)
        return Prompt(ids, tuple(places), self.spec.tokenizer.token_to_id(self.image_token))

    @cached_property
    def _encode_slots(self) -> Callable[[str], list[int]]:
        return lru_cache(64)(self.encode)  # pages of one size have the same, and many

    def _render(self, chat: Chat) -> str:
        # Takes most of a second to import, and only Preprocess needs it.
        from transformers.utils.chat_template_utils import render_jinja_template

        try:
            (text,), _ = render_jinja_template(
                [chat.messages],
                chat_template=self.template,
                add_generation_prompt=chat.add_generation_prompt,
                continue_final_message=chat.continue_final_message,
                **chat.template_options,
            )
        except Exception as error:  # a template can raise anything
            raise ServeError(f"The model's chat template refused the messages: {error}") from error
        return str(text)


def too_long(used: int | str, limit: int) -> ServeError:
    return ServeError(
        f"The prompt is {used} tokens long, images included, and the model's context holds "
        f"{limit}. Send less text or fewer images.",
        code="context_length_exceeded",
    )
