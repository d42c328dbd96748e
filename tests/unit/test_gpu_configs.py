"""By arithmetic: each card's models fit it."""

import pytest

from deployments.config import AppConfig
from deployments.placement import gpu_shares, shortfall
from processors.families.dots import BUDGET, MIN_PIXELS, resized
from vlmserve import servefile

GIB = {"T4": 14.5, "L4": 22, "A10G": 22, "L40S": 44, "A100": 39.5, "H100": 79, "H200": 139}
# Billions of parameters; layers x 2 x width of keys, for each token; tokens in the longest request.
MODELS = {
    "florence": (0.78, 12 * 2 * 1024, 4096 + 1024),
    "docling": (0.26, 30 * 2 * 192, 8192),
    "dots-ocr": (3.05, 28 * 2 * 256, 32768),
    "qwen": (1.55, 28 * 2 * 256, 32768),
    "aya-vision": (8.7, 32 * 2 * 1024, 16384),
    "pixtral": (12.7, 40 * 2 * 1024, 32768),
    "nemo": (12.3, 40 * 2 * 1024, 32768),
}
WORKING_GIB = 1.5  # activations and CUDA graphs
NAMES = [name for name in servefile.bundled() if name.startswith("gpu/")]


def load(name):
    return AppConfig.parse(servefile.args_of(servefile.load(name)))


def node(kind, cards):
    return {"GPU": cards, f"accelerator_type:{kind}": 1}


@pytest.mark.parametrize("name", NAMES)
def test_weights_and_cache_fit(name):
    config = load(name)
    nodes = (
        [node("H100", 8), node("H100", 2)]
        if name == "gpu/multi-card"
        else [node(name[4:].upper(), 1)]
    )
    shares = gpu_shares(config.models, sum(n["GPU"] for n in nodes))
    assert shortfall(config, shares, nodes) is None
    for model, share in zip(config.models, shares, strict=True):
        billions, per_token, longest = MODELS[model.name]
        width = 4 if model.engine.get("dtype") == "float32" else 2
        needed = (billions * 1e9 + per_token * longest) * width / 2**30 + WORKING_GIB
        assert needed < 0.85 * share * GIB[config.accelerator_type], model.name
        assert resized((1654, 2339), MIN_PIXELS, model.max_pixels or BUDGET) == (1652, 2352)


def test_a_t4_gets_no_bfloat16():
    assert {model.engine["dtype"] for model in load("gpu/t4").models} == {"float16", "float32"}


@pytest.mark.parametrize(
    ("name", "nodes", "words"),
    [
        ("gpu/l4", [node("T4", 1)], "0.6 L4 cards"),
        ("gpu/l4", [], "the cluster has 0"),
        ("gpu/multi-card", [node("H100", 4)] * 3, "nemo needs 8 H100 cards on one node"),
        ("gpu/multi-card", [node("H100", 8)], "asks for 10 in all"),
    ],
)
def test_asking_for_more_than_there_is_says_so(name, nodes, words):
    config = load(name)
    assert words in shortfall(config, gpu_shares(config.models, 1), nodes)
