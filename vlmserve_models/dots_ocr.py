"""vLLM's dots.ocr, taking whole uint8 pages and cutting them into patches on its own device."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as vision
from vllm.config import VllmConfig
from vllm.model_executor.models.dots_ocr import DotsOCRForCausalLM
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    BaseProcessingInfo,
)

from processors.families.dots import UNIT, Dots
from processors.messages import Chat
from vlmserve_models.files import setup_of
from vlmserve_models.inputs import multimodal_input
from vlmserve_models.pixels import Normalize

PATCH = UNIT // 2


def patches_of(page: Tensor, plan: Sequence[int]) -> Tensor:
    """Square patches, ordered so that the four of each image token are together."""
    width, height = plan
    image = vision.resize(page.permute(2, 0, 1), [height, width], InterpolationMode.BICUBIC)
    grid = image.reshape(3, height // UNIT, 2, PATCH, width // UNIT, 2, PATCH)
    return grid.permute(1, 4, 2, 5, 0, 3, 6).flatten(0, 3)


class Info(BaseProcessingInfo):
    @cached_property
    def family(self) -> Dots:
        return Dots(setup_of(self.ctx.model_config))

    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {"image": None}

    def get_mm_max_tokens_per_item(
        self, seq_len: int, mm_counts: Mapping[str, int]
    ) -> Mapping[str, int]:
        return {"image": self.family.budget // UNIT**2}


class DummyInputs(BaseDummyInputsBuilder[Info]):
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        return ""

    def get_dummy_mm_data(self, seq_len: int, mm_counts: Mapping[str, int], mm_options: Any) -> Any:
        side = math.isqrt(self.info.family.budget)
        return {"image": self._get_dummy_images(width=side, height=side, num_images=1)}


class Processor(BaseMultiModalProcessor[Info]):
    """Used only when vLLM profiles memory. The makers' own processor is remote code."""

    def apply(self, inputs: Any, timing_ctx: Any) -> Any:
        family = self.info.family
        pixels = family.preprocess(inputs.mm_data_items["image"].get(0))
        return multimodal_input(family.build_prompt(Chat.about_image(""), [pixels]))

    # vLLM declares these abstract, for the `apply` that is replaced above.
    _get_mm_fields_config = _get_prompt_updates = None


@MULTIMODAL_REGISTRY.register_processor(Processor, info=Info, dummy_inputs=DummyInputs)
class DotsFromPages(DotsOCRForCausalLM):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self.normalize = Normalize(setup_of(vllm_config.model_config).checkpoint.image_settings)

    def embed_multimodal(self, **kwargs: Any) -> Any:
        plans = [plan.tolist() for plan in kwargs["plan"]]
        patches = torch.cat(list(map(patches_of, kwargs["pixels"], plans)))
        return super().embed_multimodal(
            pixel_values=self.normalize(patches, self.vision_tower.dtype).flatten(1),
            image_grid_thw=torch.tensor([[1, h // PATCH, w // PATCH] for w, h in plans]),
        )
