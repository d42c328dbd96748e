"""Lets vLLM make a model's inputs by its family's rules, as it does to profile memory."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from vllm.config import ModelConfig
from vllm.multimodal import MULTIMODAL_REGISTRY, processing

from vlmserve.processors.families.base import Model
from vlmserve.processors.families.checkpoint import Checkpoint
from vlmserve.processors.families.registry import family_of
from vlmserve.processors.families.spec import Setup
from vlmserve.processors.messages import Chat
from vlmserve_models.inputs.prompts import multimodal_input


def setup_of(config: ModelConfig) -> Setup:
    """The files behind a vLLM model, for what only they say."""
    checkpoint = Checkpoint(config.model, config.revision)
    tokenizer = Checkpoint(config.tokenizer, config.tokenizer_revision)
    max_pixels = getattr(config.hf_config, "max_pixels", None)
    return Setup(checkpoint, tokenizer, config.max_model_len, max_pixels)


class Info(processing.BaseProcessingInfo):
    @cached_property
    def model(self) -> Model:
        setup = setup_of(self.ctx.model_config)
        return Model(family_of(setup), setup)

    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {"image": None}

    def get_mm_max_tokens_per_item(
        self, seq_len: int, mm_counts: Mapping[str, int]
    ) -> Mapping[str, int]:
        return {"image": self.model.spec.footprint.tower.tokens}


class DummyInputs(processing.BaseDummyInputsBuilder[Info]):
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        return ""

    def get_dummy_mm_data(self, seq_len: int, mm_counts: Mapping[str, int], mm_options: Any) -> Any:
        # One pixel short, so that the device has to resize it.
        side = math.isqrt(self.info.model.spec.footprint.tower.pixels) - 1
        return {"image": self._get_dummy_images(width=side, height=side, num_images=1)}


class Processor(processing.BaseMultiModalProcessor[Info]):
    def apply(self, inputs: Any, timing_ctx: Any) -> Any:
        spec, prompter = self.info.model.spec, self.info.model.prompter
        ids = [id_ for id_ in inputs.prompt if id_ not in spec.vocabulary.hidden]
        chat = Chat.about_image(spec.tokenizer.decode(ids, skip_special_tokens=False))
        pixels = prompter.pixels(inputs.mm_data_items["image"].get(0))
        return multimodal_input(prompter.build(chat, [pixels]))

    # vLLM declares these abstract, for the `apply` that is replaced above.
    _get_mm_fields_config = _get_prompt_updates = None


takes_pages = MULTIMODAL_REGISTRY.register_processor(Processor, info=Info, dummy_inputs=DummyInputs)
