"""Faster kernels for CPUs than those that torch and vLLM pick without a compiler."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Without AMX, torch's attention never uses the bfloat16 instructions that its products do.
_PLAIN_BFLOAT16 = torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
_SCORES_AT_ONCE = 2**21  # stay in the processor's cache


def is_tuned(like: Tensor) -> bool:
    return _PLAIN_BFLOAT16 and like.is_cpu and like.dtype == torch.bfloat16


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """torch's scaled_dot_product_attention, on any device."""
    if mask is not None or not is_tuned(q):
        return F.scaled_dot_product_attention(q, k, v, mask)
    heads = max(1, _SCORES_AT_ONCE // (q.shape[-2] * k.shape[-2]))
    parts = (x.contiguous().flatten(0, -3).split(heads) for x in (q * q.shape[-1] ** -0.5, k.mT, v))
    mixed = [(a @ b).softmax(-1) @ c for a, b, c in zip(*parts, strict=True)]
    return torch.cat(mixed).view(q.shape)


def pack(layer: Any, gelu: str | None = None) -> Callable[..., Tensor]:
    """Move a layer's weight into the layout for many rows, and return what stands for F.linear.

    `gelu` is F.gelu's `approximate`, to apply it in the same pass.
    """
    weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, 1024)
    layer.weight.data = layer.weight.new_empty(0)
    after: tuple[Any, ...] = ("gelu", [], gelu) if gelu else ("none", [], "")
    return lambda x, weight_=None, bias=layer.bias: torch.ops.mkldnn._linear_pointwise(
        x, weight, bias, *after
    )
