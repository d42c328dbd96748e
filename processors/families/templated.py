"""Families whose prompt comes from a chat template, with a run of slots for each image."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import ClassVar

from processors.errors import ServeError
from processors.families.base import Family
from processors.messages import Chat, Pixels, Tokenized


class Templated(Family):
    placeholder: ClassVar[str]  # what the template writes for an image
    image_token: ClassVar[str]  # the token that takes an image's embedding

    @abstractmethod
    def image_text(self, pixels: Pixels) -> str:
        """What replaces an image's placeholder."""

    @cached_property
    def template(self) -> str:
        return self.checkpoint.chat_template

    def build_prompt(self, chat: Chat, images: Sequence[Pixels]) -> Tokenized:
        text = self._render(chat)
        if not images:
            return Tokenized(self._encode(text))
        first, *rest = text.split(self.placeholder)
        if len(rest) != len(images):
            raise ServeError(
                f"The prompt has {len(rest)} image placeholders for {len(images)} images."
            )
        ids, places = self._encode(first), []
        for pixels, after in zip(images, rest, strict=True):
            slots = self._encode_slots(self.image_text(pixels))
            places.append((pixels, range(len(ids), len(ids) + len(slots))))
            ids += slots + self._encode(after)
        return Tokenized(ids, tuple(places), self.tokenizer.token_to_id(self.image_token))

    @cached_property
    def _encode_slots(self) -> Callable[[str], list[int]]:
        return lru_cache(64)(self._encode)  # pages of one size have the same, and many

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

    def _encode(self, text: str) -> list[int]:
        return self.encode(text, add_special_tokens=False)
