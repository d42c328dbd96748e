"""Our prompts as vLLM's finished engine inputs, which it does not render again."""

import hashlib
import warnings
from typing import Any

import torch
from vllm.inputs import engine
from vllm.multimodal import inputs as mm
from vllm.utils.jsontree import json_map_leaves

from vlmserve.processors.messages import Pixels, Prompt

# Pixels arrive read-only from Ray's object store, and are only read.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def engine_input(prompt: Prompt, dtype: torch.dtype) -> engine.EngineInput:
    if prompt.rendered:
        # The renderer ran on another device, which may have chosen another dtype.
        for item in prompt.rendered["mm_kwargs"]["image"]:
            for field in item.values():
                field.data = json_map_leaves(
                    lambda x: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x,
                    field.data,
                )
        return prompt.rendered
    if not prompt.images:
        return engine.tokens_input(list(prompt.ids))
    inputs = multimodal_input(prompt)
    if prompt.decoder_ids is None:
        return inputs
    return engine.build_enc_dec_input(inputs, None, prompt.decoder_ids[0])


def multimodal_input(prompt: Prompt) -> engine.MultiModalInput:
    ids, images = list(prompt.ids), prompt.images
    if prompt.decoder_ids is None:
        items = [_item(pixels, plan=torch.tensor(pixels.plan)) for pixels, _ in images]
        slots = torch.tensor([id_ == prompt.image_id for id_ in ids])
        places = [mm.PlaceholderRange(r.start, len(r), slots[r.start : r.stop]) for _, r in images]
        return _input(ids, items, [pixels.digest for pixels, _ in images], places)
    # An encoder reads the text too, so the text is part of the item and of its digest.
    ((pixels, at),) = images
    text, digest = ids[at.stop :], bytearray.fromhex(pixels.digest)
    item = _item(
        pixels, text_ids=torch.tensor(text), digest=torch.frombuffer(digest, dtype=torch.uint8)
    )
    both = hashlib.sha256(f"{pixels.digest}{text}".encode()).hexdigest()
    encoder = _input(ids, [item], [both], [mm.PlaceholderRange(0, len(ids))])
    return engine.mm_enc_dec_input(encoder, list(prompt.decoder_ids))


def _input(ids: list[int], items: list[Any], digests: list[str], places: list[Any]) -> Any:
    kwargs = mm.MultiModalKwargsItems({"image": items})
    return engine.mm_input(ids, kwargs, {"image": digests}, {"image": places})


def _item(pixels: Pixels, **more: torch.Tensor) -> mm.MultiModalKwargsItem:
    item = mm.MultiModalKwargsItem()
    for name, data in {"pixels": torch.from_numpy(pixels.data), **more}.items():
        field = mm.MultiModalBatchedField(keep_on_cpu=name in ("plan", "digest"))
        item[name] = mm.MultiModalFieldElem(data, field)
    return item
