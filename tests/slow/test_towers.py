"""The tuned towers at full size: in bfloat16, as close to float32 as transformers' own are."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from tests.support import DOCLING, PAGE, florence, model_at, offline
from vlmserve_models.florence2.davit import Tower
from vlmserve_models.florence2.weights import our_name
from vlmserve_models.idefics3 import tiles_of
from vlmserve_models.inputs.pixels import Normalize


def assert_as_close(ours, model, encode):
    exact = encode(model.float(), torch.float32)
    theirs = encode(model.bfloat16(), torch.bfloat16)
    our_error, their_error = (
        (x.view_as(exact) - exact).norm() / exact.norm() for x in (ours, theirs)
    )
    print(f"relative error: ours {our_error:.4f}, transformers' {their_error:.4f}")
    assert our_error < 1.5 * their_error < 0.2


@torch.no_grad()
def test_florence_base():
    model = florence.full_size("base").bfloat16()
    tower = Tower(model.config.vision_config, 768, compiled=False).bfloat16()
    names = {our_name(name).removeprefix("tower."): t for name, t in model.state_dict().items()}
    tower.load_state_dict({name: names[name] for name in tower.state_dict()})
    tower.pack()
    pixels = florence.model_inputs(Image.open(PAGE), "")["pixel_values"]

    def encode(model, dtype):
        return model.get_image_features(pixels.to(dtype)).pooler_output.float()

    assert_as_close(tower(pixels.bfloat16()).float(), model, encode)


def embed_with_the_engine(page, plan):
    _, engine = offline.start(DOCLING, dtype="bfloat16", max_model_len=1024)
    inputs = {"pixels": [page], "plan": [torch.tensor(plan)]}
    with torch.inference_mode():
        (states,) = engine.apply_model(lambda model: model.embed_multimodal(**inputs)[0])
    return states.float().numpy()


@torch.no_grad()
def test_granite_docling_with_empty_tiles():
    model, strip = model_at(DOCLING), Image.new("RGB", (2048, 512), "white")
    strip.paste(Image.open(PAGE).crop((0, 0, 480, 512)))
    strip.paste("ivory", (1536, 0, 2048, 512))
    pixels = model.prompter.pixels(strip)
    page = torch.tensor(pixels.data)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        ours = torch.tensor(pool.submit(embed_with_the_engine, page, pixels.plan).result())
    tiles, normalize = (
        tiles_of(page, pixels.plan, 512),
        Normalize(model.spec.checkpoint.image_settings),
    )

    def encode(model, dtype):
        return model.get_image_features(normalize(tiles, dtype)[None]).pooler_output.float()

    assert_as_close(ours, AutoModelForImageTextToText.from_pretrained(DOCLING), encode)
