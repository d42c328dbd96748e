"""What a model needs of memory, worked out from its config so that no weights are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vlmserve.processors.families.checkpoint import Checkpoint

FILLED = 0.92  # of the memory that an engine may take; the rest is for gaps between its tensors
GRAPH_BYTES = 2**29  # CUDA graphs, and the resize matrices that are kept
SAMPLER_BYTES = 12  # for each word of the vocabulary and each running request
MISTRAL_NAMES = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
}


@dataclass(frozen=True)
class Tower:
    """A vision tower, with the largest image that it is given."""

    tokens: int = 0
    pixels: int = 0
    work: int = 0  # values held while it encodes that image
    at_once: int | None = None  # images in one pass; by default, all those of a step


@dataclass(frozen=True)
class Footprint:
    """Sizes count values, which take two bytes each or four. Zero means "not known"."""

    weights: int = 0
    cache: int = 0  # for each token of a running request
    work: int = 0  # for each token of a step
    vocabulary: int = 0
    usual_tokens: int = 1024  # of a request, prompt and answer together
    longest_tokens: int = 0
    least_step: int = 2048  # tokens
    tower: Tower = Tower()

    def step_work(self, tokens: int) -> int:
        images = max(1, tokens // self.tower.tokens) if self.tower.tokens else 0
        return self.work * tokens + self.tower.work * min(images, self.tower.at_once or images)


def of_decoder(checkpoint: Checkpoint, text: Mapping[str, Any], longest_tokens: int) -> Footprint:
    """For a language model of the usual build, and the weights of any tower in front of it."""
    sizes = {MISTRAL_NAMES.get(name, name): value for name, value in text.items()}
    width, hidden, layers, heads, words = counts = [
        sizes.get(name) or 0 for name in (*list(MISTRAL_NAMES.values())[:4], "vocab_size")
    ]
    if not all(isinstance(count, int) and count for count in counts):
        return Footprint()
    head = sizes.get("head_dim") or width // heads
    keys = head * (sizes.get("num_key_value_heads") or heads)
    layer = width * (2 * head * heads + 2 * keys + 3 * hidden)
    tables = 1 if sizes.get("tie_word_embeddings") else 2
    counted = layers * layer + tables * words * width + _tower_weights(checkpoint.config)
    return Footprint(
        weights=_saved_weights(checkpoint) or counted,
        cache=2 * layers * keys,
        work=3 * hidden + 6 * width,
        vocabulary=words,
        longest_tokens=longest_tokens,
    )


def vision_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    return config.get("vision_config") or config.get("vision_encoder") or {}


def patch_work(config: Mapping[str, Any]) -> int:
    """The values that a vision transformer holds at once for each patch."""
    width, hidden, _ = _tower_sizes(config)
    return 3 * hidden + 8 * width


def _tower_sizes(config: Mapping[str, Any]) -> tuple[int, int, int]:
    vision = vision_config(config)
    width = vision.get("hidden_size", 0)
    return width, vision.get("intermediate_size", 4 * width), vision.get("num_hidden_layers", 32)


def _tower_weights(config: Mapping[str, Any]) -> int:
    width, hidden, layers = _tower_sizes(config)
    return layers * width * (4 * width + 3 * hidden)


def _saved_weights(checkpoint: Checkpoint) -> int:
    """A checkpoint in several files states its size, which also covers experts and quantizing."""
    size = checkpoint.json("model.safetensors.index.json").get("metadata", {}).get("total_size", 0)
    dtype = checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype")
    return int(size) // (4 if dtype == "float32" else 2)
