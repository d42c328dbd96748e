"""Loads either layout's tensors, and names any that is missing or unknown."""

import re
from collections.abc import Iterable

from torch import Tensor, nn
from vllm.model_executor.model_loader.weight_utils import default_weight_loader

# Applied in order, these take both layouts' names to ours.
RENAMES = [
    (r"^(model\.)?language_model\.(model\.)?", ""),
    (r"^(model\.)?vision_tower\.", "tower."),
    (r"^(model\.multi_modal_projector\.)?(image_|visual_)", r"tower.\2"),
    (r"image_pos(ition)?_embed\.", ""),
    (r"visual_temporal_embed\.pos_idx_to_embed", "frame_embeddings.weight"),
    (r"image_projection$", "image_projection.weight"),
    (r"(convs\.\d+)\.proj", r"\1.conv"),
    (r"\.fn\.dw", ""),
    (r"(window|channel)_attn\.norm", "norm1"),
    (r"(window|channel)_attn(\.fn)?", "attn"),
    (r"ffn\.norm", "norm2"),
    (r"ffn\.(fn\.net\.)?", ""),
]
# Our fused layers, each with its parts in the checkpoint and vLLM's names for those.
FUSED: dict[str, dict[str, str | int]] = {
    "qkv_proj": {"q_proj": "q", "k_proj": "k", "v_proj": "v"},
    "kv_proj": {"k_proj": 0, "v_proj": 1},
}
# Tied: a file may hold any of them. The first that is present is the embedding.
EMBEDDINGS = (
    "shared.weight",
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "lm_head.weight",
)


def our_name(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def load(model: nn.Module, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
    parameters = dict(model.named_parameters())
    wanted: dict[str, tuple[nn.Parameter, tuple[str | int, ...]]] = {}
    for name, parameter in parameters.items():
        layer = name.split(".")[-2]
        if layer in FUSED:
            for part, shard in FUSED[layer].items():
                wanted[name.replace(layer, part)] = parameter, (shard,)
        else:
            wanted[name] = parameter, ()

    def place(name: str, tensor: Tensor, saved_as: str) -> None:
        parameter, shard = wanted.pop(name)
        try:
            getattr(parameter, "weight_loader", default_weight_loader)(parameter, tensor, *shard)
        except (AssertionError, RuntimeError) as error:
            raise ValueError(
                f"The tensor {saved_as} has the shape {tuple(tensor.shape)}, which does not fit "
                "config.json. Use the config that was saved with these weights."
            ) from error

    tied, unknown = {}, []
    for saved_as, tensor in weights:
        name = our_name(saved_as)
        if name in EMBEDDINGS:
            tied[name] = tensor, saved_as
        elif name == "final_logits_bias":
            bias = model.get_buffer("logit_bias")
            bias.add_(tensor.flatten().to(bias.device))
        elif name in wanted:
            # Microsoft's code multiplies by this matrix from the right.
            place(name, tensor.T if saved_as == "image_projection" else tensor, saved_as)
        else:
            unknown.append(saved_as)
    if tied:
        embedding = next(tied[name] for name in EMBEDDINGS if name in tied)
        place("shared.weight", *embedding)
        place("lm_head.weight", *tied.get("lm_head.weight", embedding))

    faults = [
        f"{len(names)} {kind} ({', '.join(names[:8])}{', ...' if len(names) > 8 else ''})"
        for kind, names in (("missing", list(wanted)), ("unknown", unknown))
        if names
    ]
    if faults:
        raise ValueError(
            f"The checkpoint's tensors are not Florence-2's: {' and '.join(faults)}. "
            "Save the whole model again, with any adapter merged."
        )
    return set(parameters)
