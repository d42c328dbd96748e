"""Config classes that let vLLM load Florence-2 and dots.ocr without their remote code."""

from vllm.transformers_utils import config

from vlmserve.patching import relies_on
from vlmserve_models.florence2.config import AnyFlorence2Config


def register_configs() -> None:
    relies_on(config, "config_class = _CONFIG_REGISTRY[model_type]")
    config._CONFIG_REGISTRY["florence2"] = AnyFlorence2Config
    config._CONFIG_REGISTRY["dots_ocr"] = "DotsOCRConfig"  # vLLM has it, but does not list it
