"""Our uint8 path against transformers' processor, with the real model's settings."""

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoProcessor

from tests.support import DOCLING, PAGE, model_at, scripted
from vlmserve.processors.messages import Chat, Completion, Frame
from vlmserve.protocol.tasks import Size
from vlmserve_models.idefics3 import tiles_of
from vlmserve_models.inputs.pixels import Normalize, lanczos, lanczos_by_products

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
def model():
    return model_at(DOCLING)


@pytest.fixture(scope="module")
def processor(model):
    return AutoProcessor.from_pretrained(model.spec.checkpoint.folder)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_prompt_and_tiles_agree_with_transformers(model, processor, size, monkeypatch):
    # As tensor cores multiply float16. A CPU would take minutes.
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: a.float().matmul(b.float()).half())
    grey = Image.open(PAGE).resize(size)
    image = Image.merge("RGB", [grey, grey.rotate(180), Image.linear_gradient("L").resize(size)])
    content = [{"type": "image"}, {"type": "text", "text": "Read."}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    theirs = processor(text=text, images=[image], return_tensors="pt")

    pixels = model.prompter.pixels(image)
    assert pixels.data.dtype == np.uint8
    assert pixels.data.size <= np.asarray(image).size
    assert (
        model.prompter.build(Chat.about_image("Read."), [pixels]).ids
        == theirs.input_ids[0].tolist()
    )
    normalize = Normalize(model.spec.checkpoint.image_settings)
    for resize, mean in ((lanczos, 0.05), (lanczos_by_products, 0.1)):  # a CPU's way, and a GPU's
        tiles = tiles_of(torch.tensor(pixels.data), pixels.plan, model.spec.tile, resize)
        levels = (normalize(tiles, torch.float32) - theirs.pixel_values[0]).abs() * 127.5
        assert levels.max() < 3.01
        assert levels.mean() < mean


def test_a_regions_text_leaves_out_the_rest_of_the_page(model):
    call = model.tasks.call("ocr_region", region=(0, 0, 100, 50))
    raw = "Title</text>\n<text><loc_0><loc_20><loc_90><loc_40>in</text>"
    raw += "<text><loc_0><loc_60><loc_90><loc_90>out</text>"
    frame = Frame(Size(width=500, height=500))
    assert (
        model.tasks.parse(call, Completion(call, scripted(raw), "stop"), frame).text == "Title\nin"
    )
