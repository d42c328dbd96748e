"""Where Florence-2's inputs differ from a page model's: one image, and text for its encoder."""

from collections.abc import Mapping
from typing import Any

from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.processing import EncDecMultiModalProcessor

from vlmserve_models.inputs import processor

PROFILED = bytes(32)  # a digest that stands for a different image each time


class Info(processor.Info):
    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {"image": 1}


class DummyInputs(processor.DummyInputs):
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        spec = self.info.model.spec
        return " a" * (spec.encoder_positions - spec.image_positions - 2)


class Processor(processor.Processor, EncDecMultiModalProcessor[Info]):
    create_encoder_prompt = None  # abstract in vLLM, for the `apply` that we replace

    def get_dummy_mm_inputs(self, *args: Any, **kwargs: Any) -> Any:
        """vLLM repeats one image to profile a full step, and the tower would run only once."""
        inputs = super().get_dummy_mm_inputs(*args, **kwargs)
        inputs["mm_kwargs"]["image"][0]["digest"].data.zero_()
        return inputs


takes_photos = MULTIMODAL_REGISTRY.register_processor(
    Processor, info=Info, dummy_inputs=DummyInputs
)
