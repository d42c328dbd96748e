"""The family behind a vLLM model, for what only its small files say."""

from vllm.config import ModelConfig

from processors.checkpoint import Checkpoint
from processors.families.base import Setup


def setup_of(config: ModelConfig) -> Setup:
    return Setup(
        Checkpoint(config.model, config.revision),
        Checkpoint(config.tokenizer, config.tokenizer_revision),
        config.max_model_len,
        getattr(config.hf_config, "max_pixels", None),
    )
