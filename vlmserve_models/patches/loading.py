"""Changes to how vLLM loads a model's config, and its linear layers on a CPU."""

from collections.abc import Callable
from typing import Any

from vllm.transformers_utils import config

from vlmserve.patching import relies_on
from vlmserve_models.florence2.config import AnyFlorence2Config


def register_configs() -> None:
    """So that neither model's remote code is run."""
    relies_on(config, "config_class = _CONFIG_REGISTRY[model_type]")
    config._CONFIG_REGISTRY["florence2"] = AnyFlorence2Config
    config._CONFIG_REGISTRY["dots_ocr"] = "DotsOCRConfig"  # vLLM has it, but does not list it


def keep_weight(layer: Any) -> None:
    """Before loading, or vLLM packs the weight for its own kernel."""
    layer._cpu_skip_gemm_dispatch = True


def use_kernel(layer: Any, kernel: Callable[..., Any]) -> None:
    layer.cpu_linear = kernel
