"""Lets vLLM make Florence-2 inputs itself, as it does to profile memory, by the family's rules."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from vllm.inputs.engine import MultiModalInput
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseProcessingInfo,
    EncDecMultiModalProcessor,
)

from vlmserve.processors.families.florence.family import FlorencePrompter, FlorenceSpec
from vlmserve.processors.messages import Chat
from vlmserve_models.inputs.files import setup_of
from vlmserve_models.inputs.prompts import multimodal_input

PROFILED = bytes(32)  # a digest that stands for a different image each time


class Info(BaseProcessingInfo):
    @cached_property
    def spec(self) -> FlorenceSpec:
        return FlorenceSpec(setup_of(self.ctx.model_config))

    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {"image": 1}

    def get_mm_max_tokens_per_item(
        self, seq_len: int, mm_counts: Mapping[str, int]
    ) -> Mapping[str, int]:
        return {"image": self.spec.encoder_positions}


class DummyInputs(BaseDummyInputsBuilder[Info]):
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        spec = self.info.spec
        return " a" * (spec.encoder_positions - spec.image_positions - 2)

    def get_dummy_mm_data(self, seq_len: int, mm_counts: Mapping[str, int], mm_options: Any) -> Any:
        width, height = self.info.spec.image_size
        return {"image": self._get_dummy_images(width=width, height=height, num_images=1)}


class Processor(EncDecMultiModalProcessor[Info]):
    def apply(self, inputs: Any, timing_ctx: Any) -> MultiModalInput:
        spec, prompter = self.info.spec, FlorencePrompter(self.info.spec)
        ids = [id_ for id_ in inputs.prompt if id_ not in spec.vocabulary.hidden]
        text = spec.tokenizer.decode(ids, skip_special_tokens=False)
        pixels = prompter.pixels(inputs.mm_data_items["image"].get(0))
        return multimodal_input(prompter.build(Chat.about_image(text), [pixels]))

    def get_dummy_mm_inputs(self, *args: Any, **kwargs: Any) -> MultiModalInput:
        """vLLM repeats one image to profile a full step, and the tower would run only once."""
        inputs = super().get_dummy_mm_inputs(*args, **kwargs)
        inputs["mm_kwargs"]["image"][0]["digest"].data.zero_()
        return inputs

    # vLLM declares these three abstract, for the `apply` that is replaced above.
    create_encoder_prompt = _get_mm_fields_config = _get_prompt_updates = None
