"""The vLLM plugin: Florence-2, and uint8 input paths for models that vLLM already has."""

from vlmserve_models.patches.failures import record_failures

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

    from vlmserve_models.patches.loading import register_configs

    register_configs()
    # For `vllm serve`: the message's text, and nothing around it.
    basic = templates.CHAT_TEMPLATES_DIR / "template_basic.jinja"
    templates.register_chat_template_fallback_path("florence2", basic)
    for architecture, location in MODELS.items():
        ModelRegistry.register_model(architecture, f"{__name__}.{location}")
    record_failures()
