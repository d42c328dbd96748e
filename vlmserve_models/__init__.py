"""The vLLM plugin: Florence-2, and uint8 input paths for models that vLLM already has."""

from vlmserve_models.failures import record_failures

MODELS = {
    "Florence2ForConditionalGeneration": "florence2.model:Florence2",
    # Names of our own, chosen by `hf_overrides`, so that stock vLLM stays stock.
    "VlmserveIdefics3": "idefics3:Idefics3FromPages",
    "VlmserveDotsOCR": "dots_ocr:DotsFromPages",
}


def register() -> None:
    """Called by vLLM in each of its processes."""
    from vllm import ModelRegistry
    from vllm.transformers_utils.chat_templates import registry as templates
    from vllm.transformers_utils.config import _CONFIG_REGISTRY

    from vlmserve_models.florence2.config import AnyFlorence2Config

    _CONFIG_REGISTRY["florence2"] = AnyFlorence2Config
    # For `vllm serve`: the message's text, and nothing around it.
    basic = templates.CHAT_TEMPLATES_DIR / "template_basic.jinja"
    templates.register_chat_template_fallback_path("florence2", basic)
    _CONFIG_REGISTRY["dots_ocr"] = "DotsOCRConfig"  # vLLM has it, but would run remote code
    for architecture, location in MODELS.items():
        ModelRegistry.register_model(architecture, f"{__name__}.{location}")
    record_failures()
