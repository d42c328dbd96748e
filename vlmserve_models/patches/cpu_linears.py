"""Lets a model put its own kernel in place of vLLM's, in a linear layer on a CPU."""

from collections.abc import Callable
from typing import Any

from vllm.model_executor.layers import linear, utils

from vlmserve.patching import relies_on

relies_on(linear, 'getattr(layer, "_cpu_skip_gemm_dispatch", False)')
relies_on(utils, "return layer.cpu_linear(x, weight, bias)")


def keep_weight(layer: Any) -> None:
    """Before loading, or vLLM packs the weight for its own kernel."""
    layer._cpu_skip_gemm_dispatch = True


def use_kernel(layer: Any, kernel: Callable[..., Any]) -> None:
    layer.cpu_linear = kernel
