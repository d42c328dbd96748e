"""Pixtral and Nemo in Mistral's own format, tokenized by mistral-common."""

from collections.abc import Mapping
from functools import cached_property

from processors.decoding import Vocabulary
from processors.families.base import Setup
from processors.families.stock import Stock


class Mistral(Stock):
    name = "Mistral"

    @classmethod
    def matches(cls, setup: Setup) -> bool:
        return setup.checkpoint.has("params.json") and setup.tokenizer.has("tekken.json")

    @property
    def engine_args(self) -> Mapping[str, object]:
        return dict.fromkeys(("tokenizer_mode", "config_format", "load_format"), "mistral")

    @cached_property
    def placeholders(self) -> str:  # type: ignore[override]
        return r"\[IMG\]" if "vision_encoder" in self.checkpoint.json("params.json") else ""

    @cached_property
    def vocabulary(self) -> Vocabulary:
        from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        tekken = Tekkenizer.from_file(self.setup.tokenizer.folder / "tekken.json")
        pieces = {
            id_: tekken.id_to_byte_piece(id_, SpecialTokenPolicy.KEEP)
            for id_ in range(tekken.n_words)
        }
        return Vocabulary(pieces, {tekken.bos_id, tekken.eos_id})
