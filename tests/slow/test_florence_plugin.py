"""The plugin against transformers, token for token, on generated checkpoints."""

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import florence, offline

STEPS = 24
TEXTS = ["Locate a in the image.", "What is the text?", "a" + " a" * 40, "<loc_1><loc_22> café"]


def noise(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((120 + seed, 90))


PROMPTS = [(noise(n % 7), TEXTS[n % 4]) for n in range(12)]


def reference(model, steps=STEPS, prompts=PROMPTS):
    return [
        model.generate(
            **florence.model_inputs(image, text),
            decoder_input_ids=torch.tensor([[2, 0]]),
            max_new_tokens=steps,
            num_beams=1,
            forced_eos_token_id=None,
            suppress_tokens=list(range(florence.IMAGE_ID, model.config.text_config.vocab_size)),
        )[0, 2:].tolist()
        for image, text in prompts
    ]


@pytest.fixture(scope="module")
def model():
    return florence.untrained(spread=0.4)


@pytest.fixture(scope="module")
def expected(model):
    ids = reference(model)
    assert len({tuple(row) for row in ids}) > 9, "a mix-up must change the answers"
    return ids


def test_microsoft_layout(model, expected, tmp_path):
    folder = florence.save_microsoft(model, tmp_path / "model")
    assert offline.generate(tmp_path, folder, PROMPTS, STEPS) == [expected, 0]


def test_native_layout_with_its_own_head_and_loud_untrained_rows(tmp_path):
    model = florence.untrained(spread=0.4)
    head = torch.randn_like(model.lm_head.weight)
    head[florence.IMAGE_ID :] *= 50
    model.lm_head.weight = torch.nn.Parameter(head)
    folder = florence.save_native(model, tmp_path / "model")
    assert offline.generate(tmp_path, folder, PROMPTS, STEPS) == [reference(model), 0]


def test_preempted_requests_keep_their_own_images(model, tmp_path):
    folder = florence.save_microsoft(model, tmp_path / "model")
    # Five prompts fill the cache, so that their answers soon outgrow it.
    small = {"block_size": 32, "num_gpu_blocks_override": 106, "max_model_len": 128}
    ids, preempted = offline.generate(tmp_path, folder, PROMPTS, 100, **small)
    assert preempted > 1
    assert ids == reference(model, 100)
