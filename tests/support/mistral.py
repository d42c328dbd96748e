"""Generates a small Pixtral and Nemo in Mistral's format, with the real Tekken files."""

import shutil
from importlib import resources

import torch
from safetensors.torch import save_file

from tests.support.qwen import write_json

PIXTRAL_TEKKEN = resources.files("mistral_common") / "data/tekken_240911.json"
NEMO_TEKKEN = resources.files("mistral_common") / "data/tekken_240718.json"
WIDTH, HIDDEN, VOCABULARY = 64, 128, 131072
IMAGES = {"num_channels": 3, "image_size": 1024, "patch_size": 16}
IMAGES |= {"rope_theta": 1e4, "image_token_id": 10}


def layer(prefix):
    shapes = {f"attention.w{name}": (WIDTH, WIDTH) for name in "qkvo"}
    shapes |= {"feed_forward.w1": (HIDDEN, WIDTH), "feed_forward.w3": (HIDDEN, WIDTH)}
    shapes |= {"feed_forward.w2": (WIDTH, HIDDEN), "attention_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    return {f"{prefix}layers.0.{name}.weight": shape for name, shape in shapes.items()}


def save(folder, vision):
    params = {"dim": WIDTH, "n_layers": 1, "head_dim": 32, "hidden_dim": HIDDEN, "n_heads": 2}
    params |= {"n_kv_heads": 2, "rope_theta": 1e9, "norm_eps": 1e-5, "vocab_size": VOCABULARY}
    shapes = layer("") | {"norm.weight": (WIDTH,)}
    shapes |= dict.fromkeys(("tok_embeddings.weight", "output.weight"), (VOCABULARY, WIDTH))
    if vision:
        params["vision_encoder"] = {
            "hidden_size": WIDTH,
            "intermediate_size": HIDDEN,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            **IMAGES,
        }
        shapes |= layer("vision_encoder.transformer.")
        shapes["vision_encoder.patch_conv.weight"] = (WIDTH, 3, 16, 16)
        shapes["vision_encoder.ln_pre.weight"] = (WIDTH,)
        for name in ("w_in", "w_out"):
            shapes[f"vision_language_adapter.{name}.weight"] = (WIDTH, WIDTH)
            shapes[f"vision_language_adapter.{name}.bias"] = (WIDTH,)
    torch.manual_seed(0)
    tensors = {
        name: torch.randn(s) * 0.2 + (len(s) == 1) * ("bias" not in name)
        for name, s in shapes.items()
    }
    save_file(
        {name: t.bfloat16() for name, t in tensors.items()}, folder / "consolidated.safetensors"
    )
    shutil.copy(PIXTRAL_TEKKEN if vision else NEMO_TEKKEN, folder / "tekken.json")
    write_json(folder, params=params)
    return folder
