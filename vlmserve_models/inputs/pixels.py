"""Resizing and normalising on the model's device."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as vision


class Normalize(nn.Module):
    """uint8 images, channels first, to the floats that a tower was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        for name in ("mean", "std"):
            levels = torch.tensor(settings[f"image_{name}"], dtype=torch.float32) * 255
            self.register_buffer(name, levels.view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        return (images - self.mean).div_(self.std).to(dtype)


def lanczos(image: Tensor, width: int, height: int) -> Tensor:
    """Resize a uint8 image, channels first, as transformers' processors do."""
    if image.device.type == "cpu":
        return vision.resize(image, [height, width], InterpolationMode.LANCZOS)
    return lanczos_by_products(image, width, height)  # torch has no Lanczos kernel for GPUs


def lanczos_by_products(image: Tensor, width: int, height: int) -> Tensor:
    levels = image.half()  # for the tensor cores, which add up in float32
    # Rows first, and whole levels after each pass: Lanczos overshoots, so clipping shows.
    if width != image.shape[2]:
        levels = (levels @ _weights(image.shape[2], width, image.device).T).round_().clamp_(0, 255)
    if height != image.shape[1]:
        levels = (_weights(image.shape[1], height, image.device) @ levels).round_().clamp_(0, 255)
    return levels.to(torch.uint8)


@lru_cache(16)  # a page takes up to six, of up to 8 MiB
def _weights(old: int, new: int, device: torch.device) -> Tensor:
    """How much each of `old` pixels adds to each of `new` ones."""
    scale = old / new
    centres = (torch.arange(new, device=device, dtype=torch.float32) + 0.5) * scale - 0.5
    distance = (torch.arange(old, device=device) - centres[:, None]) / max(scale, 1)
    weights = torch.where(distance.abs() < 3, distance.sinc() * (distance / 3).sinc(), 0)
    return (weights / weights.sum(1, keepdim=True)).half()
