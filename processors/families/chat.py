"""Plain chat: any other model that vLLM serves. vLLM's own renderer builds its prompts."""

from dataclasses import replace
from functools import cached_property

from vlmserve.processors.families.base import Family
from vlmserve.processors.families.footprint import Footprint, Tower, patch_work
from vlmserve.processors.families.spec import Spec
from vlmserve.processors.messages import Sampling
from vlmserve.processors.tokens.decoding import Vocabulary

SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class ChatSpec(Spec):
    placeholders = ""  # what callers type for an image, if vLLM does not know

    def check(self) -> None:
        _ = self.vocabulary

    @cached_property
    def default_sampling(self) -> Sampling:  # type: ignore[override]
        """The makers' own, as `vllm serve` applies them."""
        config = self.generation_config
        return {key: config[key] for key in SAMPLING_KEYS if config.get(key) is not None}

    @cached_property
    def sees(self) -> bool:  # type: ignore[override]
        described = {"vision_config", "vision_encoder"} & self.checkpoint.config.keys()
        return bool(described or self.checkpoint.image_settings)

    @cached_property
    def footprint(self) -> Footprint:
        if not self.sees:
            return super().footprint
        # Each model's processor has sizes of its own. These are Pixtral's, with room for merging.
        tower = Tower(4096, 2**21, 4 * 4096 * patch_work(self.checkpoint.config))
        # vLLM refuses an image of more tokens than a step, if it is larger than it had expected.
        return replace(super().footprint, tower=tower, usual_tokens=2048, least_step=tower.tokens)


class AyaSpec(ChatSpec):
    """vLLM no longer has a model of its own for it."""

    placeholders = "<image>"
    model_type = "aya_vision"
    engine_args = {"model_impl": "transformers"}


class MistralSpec(ChatSpec):
    """Pixtral and Nemo in Mistral's own format, tokenized by mistral-common."""

    engine_args = dict.fromkeys(("tokenizer_mode", "config_format", "load_format"), "mistral")

    def matches(self) -> bool:
        return self.checkpoint.has("params.json") and self.setup.tokenizer.has("tekken.json")

    @cached_property
    def placeholders(self) -> str:  # type: ignore[override]
        return r"\[IMG\]" if "vision_encoder" in self.checkpoint.json("params.json") else ""

    @cached_property
    def vocabulary(self) -> Vocabulary:
        from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        tekken = Tekkenizer.from_file(self.setup.tokenizer.folder / "tekken.json")
        ids, keep = range(tekken.n_words), SpecialTokenPolicy.KEEP
        pieces = {id_: tekken.id_to_byte_piece(id_, keep) for id_ in ids}
        return Vocabulary(pieces, {tekken.bos_id, tekken.eos_id})


CHAT = Family("chat", ChatSpec)
AYA = Family("Aya Vision", AyaSpec)
MISTRAL = Family("Mistral", MistralSpec)
