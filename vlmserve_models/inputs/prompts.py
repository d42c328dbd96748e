"""Our prompts as vLLM's finished engine inputs, which it does not render again."""

import hashlib
import warnings

import torch
from vllm.inputs.engine import (
    EngineInput,
    MultiModalInput,
    build_enc_dec_input,
    mm_enc_dec_input,
    mm_input,
    tokens_input,
)
from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    PlaceholderRange,
)
from vllm.utils.jsontree import json_map_leaves

from vlmserve.processors.messages import Pixels, Prompt

# Pixels arrive read-only from Ray's object store, and are only read.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def engine_input(prompt: Prompt, dtype: torch.dtype) -> EngineInput:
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
        return tokens_input(list(prompt.ids))
    if prompt.decoder_ids is None:
        return multimodal_input(prompt)
    both = multimodal_input(prompt)
    return build_enc_dec_input(both, None, prompt.decoder_ids[0])


def multimodal_input(prompt: Prompt) -> MultiModalInput:
    ids = list(prompt.ids)
    if prompt.decoder_ids is None:
        items = [_item(pixels) for pixels, _ in prompt.images]
        digests = [pixels.digest for pixels, _ in prompt.images]
        places = [
            PlaceholderRange(
                at.start, len(at), torch.tensor(ids[at.start : at.stop]) == prompt.image_id
            )
            for _, at in prompt.images
        ]
        return mm_input(
            ids, MultiModalKwargsItems({"image": items}), {"image": digests}, {"image": places}
        )
    # An encoder reads the text too, so the text is part of the item and of its digest.
    ((pixels, at),) = prompt.images
    text = ids[at.stop :]
    encoder = mm_input(
        ids,
        MultiModalKwargsItems({"image": [_item(pixels, text_ids=torch.tensor(text))]}),
        {"image": [hashlib.sha256(f"{pixels.digest}{text}".encode()).hexdigest()]},
        {"image": [PlaceholderRange(0, len(ids))]},
    )
    return mm_enc_dec_input(encoder, list(prompt.decoder_ids))


def _item(pixels: Pixels, **more: torch.Tensor) -> MultiModalKwargsItem:
    on_device = {"pixels": torch.from_numpy(pixels.data), **more}
    on_host = {
        "plan": torch.tensor(pixels.plan or (0,)),
        "digest": torch.tensor(list(bytes.fromhex(pixels.digest)), dtype=torch.uint8),
    }
    return MultiModalKwargsItem(
        {
            name: MultiModalFieldElem(data, MultiModalBatchedField(keep_on_cpu=name in on_host))
            for name, data in (on_device | on_host).items()
        }
    )
