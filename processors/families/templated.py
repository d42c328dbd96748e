"""Families whose prompt comes from a chat template, with a run of slots for each image."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

from processors.families.base import Family
from processors.messages import Pixels, Tokenized


class Templated(Family):
    placeholder: ClassVar[str]  # what the template writes for an image
    image_token: ClassVar[str]  # the token that takes an image's embedding

    @abstractmethod
    def image_text(self, pixels: Pixels) -> str:
        """What replaces an image's placeholder."""

    @cached_property
    def template(self) -> Template:
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        return environment.from_string(self.checkpoint.chat_template)

    def build_prompt(self, instruction: str, pixels: Pixels) -> Tokenized:
        content = [{"type": "image"}, {"type": "text", "text": instruction}]
        text = self.template.render(
            messages=[{"role": "user", "content": content}], add_generation_prompt=True
        )
        before, after = map(self._encode, text.split(self.placeholder))
        slots = self._encode(self.image_text(pixels))
        place = range(len(before), len(before) + len(slots))
        image_id = self.tokenizer.token_to_id(self.image_token)
        return Tokenized(before + slots + after, ((pixels, place),), image_id)

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)
