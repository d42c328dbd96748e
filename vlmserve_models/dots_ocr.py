"""vLLM's dots.ocr, taking whole uint8 pages and cutting them into patches on its own device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as vision
from vllm.config import VllmConfig
from vllm.model_executor.models.dots_ocr import DotsOCRForCausalLM

from vlmserve.processors.families.dots.family import UNIT
from vlmserve_models.inputs.pixels import Normalize
from vlmserve_models.inputs.processor import setup_of, takes_pages

PATCH = UNIT // 2


def patches_of(page: Tensor, plan: Sequence[int]) -> Tensor:
    """Square patches, ordered so that the four of each image token are together."""
    width, height = plan
    image = vision.resize(page.permute(2, 0, 1), [height, width], InterpolationMode.BICUBIC)
    grid = image.reshape(3, height // UNIT, 2, PATCH, width // UNIT, 2, PATCH)
    return grid.permute(1, 4, 2, 5, 0, 3, 6).flatten(0, 3)


@takes_pages
class DotsFromPages(DotsOCRForCausalLM):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        checkpoint = setup_of(vllm_config.model_config).checkpoint
        self.normalize = Normalize(checkpoint.image_settings)

    def embed_multimodal(self, **kwargs: Any) -> list[Tensor]:
        """A page at a time: one fills a card, and no step holds more than the profile saw."""
        return list(map(self._encode, kwargs["pixels"], kwargs["plan"]))

    def _encode(self, page: Tensor, plan: Tensor) -> Tensor:
        width, height = plan.tolist()
        patches = self.normalize(patches_of(page, (width, height)), self.vision_tower.dtype)
        grid = torch.tensor([[1, height // PATCH, width // PATCH]])
        return super().embed_multimodal(pixel_values=patches.flatten(1), image_grid_thw=grid)[0]
