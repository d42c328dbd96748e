"""Our uint8 path against transformers' processor, with the real model's settings."""

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoProcessor

from processors.messages import Answer, Chat, Frame
from processors.results import Size
from tests.support import DOCLING, PAGE, family_at, scripted
from vlmserve_models.idefics3 import tiles_of
from vlmserve_models.pixels import Normalize, lanczos, lanczos_by_products

SIZES = [
    (1240, 900),
    (1700, 2200),
    (1, 1),
    (332, 27),
    (26, 28),
    (3001, 2250),
    (9, 2900),
    (1537, 2048),
]


@pytest.fixture(scope="module")
def family():
    return family_at(DOCLING)


@pytest.fixture(scope="module")
def processor(family):
    return AutoProcessor.from_pretrained(family.checkpoint.folder)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_prompt_and_tiles_agree_with_transformers(family, processor, size, monkeypatch):
    # As tensor cores multiply float16. A CPU would take minutes.
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: a.float().matmul(b.float()).half())
    grey = Image.open(PAGE).resize(size)
    image = Image.merge("RGB", [grey, grey.rotate(180), Image.linear_gradient("L").resize(size)])
    content = [{"type": "image"}, {"type": "text", "text": "Read."}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    theirs = processor(text=text, images=[image], return_tensors="pt")

    pixels = family.preprocess(image)
    assert pixels.data.dtype == np.uint8
    assert pixels.data.size <= np.asarray(image).size
    assert (
        family.build_prompt(Chat.about_image("Read."), [pixels]).ids == theirs.input_ids[0].tolist()
    )
    normalize = Normalize(family.checkpoint.image_settings)
    for resize, mean in ((lanczos, 0.05), (lanczos_by_products, 0.1)):  # a CPU's way, and a GPU's
        tiles = tiles_of(torch.tensor(pixels.data), pixels.plan, family.tile, resize)
        levels = (normalize(tiles, torch.float32) - theirs.pixel_values[0]).abs() * 127.5
        assert levels.max() < 3.01
        assert levels.mean() < mean


def test_a_regions_text_leaves_out_the_rest_of_the_page(family):
    ask = family.ask("ocr_region", region=(0, 0, 100, 50))
    raw = "Title</text>\n<text><loc_0><loc_20><loc_90><loc_40>in</text>"
    raw += "<text><loc_0><loc_60><loc_90><loc_90>out</text>"
    frame = Frame(Size(width=500, height=500))
    assert family.postprocess(ask, Answer(ask, scripted(raw), "stop"), frame).text == "Title\nin"
