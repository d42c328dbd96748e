"""Our model behind a vLLM one, for what only its small files say."""

from vllm.config import ModelConfig

from vlmserve.processors.families.checkpoint import Checkpoint
from vlmserve.processors.families.spec import Setup


def setup_of(config: ModelConfig) -> Setup:
    return Setup(
        Checkpoint(config.model, config.revision),
        Checkpoint(config.tokenizer, config.tokenizer_revision),
        config.max_model_len,
        getattr(config.hf_config, "max_pixels", None),
    )
