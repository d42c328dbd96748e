"""vLLM's Idefics3, taking whole uint8 pages and tiling them on its own device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor, nn
from vllm.config import VllmConfig
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.models import idefics3

from vlmserve_models import cpu_kernels
from vlmserve_models.inputs.pixels import Normalize, lanczos
from vlmserve_models.inputs.processor import setup_of, takes_pages
from vlmserve_models.patches import loading


def tiles_of(
    page: Tensor,
    plan: Sequence[int],
    tile: int,
    resize: Callable[[Tensor, int, int], Tensor] = lanczos,
) -> Tensor:
    """A page's tiles row by row, then its overview. `plan` holds two widths and heights."""
    image = resize(resize(page.permute(2, 0, 1), *plan[:2]), *plan[2:])
    tiles = image.unfold(1, tile, tile).unfold(2, tile, tile).permute(1, 2, 0, 3, 4).flatten(0, 1)
    return tiles if len(tiles) == 1 else torch.cat([tiles, resize(image, tile, tile)[None]])


class Attention(nn.Module):
    """Stands for vLLM's attention in the tower, which takes all heads side by side."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, *qkv: Tensor) -> Tensor:
        q, k, v = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in qkv)
        return cpu_kernels.attend(q, k, v).transpose(1, 2).flatten(2)


@takes_pages
class Idefics3FromPages(idefics3.Idefics3ForConditionalGeneration):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self.dtype = vllm_config.model_config.dtype
        checkpoint = setup_of(vllm_config.model_config).checkpoint
        self.normalize = Normalize(checkpoint.image_settings)
        self.plain_tiles: LRUCache[tuple[int, ...], Tensor] = LRUCache(8)
        for layer in self._tower_linears():
            loading.keep_weight(layer)

    def _tower_linears(self) -> list[Any]:
        return [
            layer
            for layer in self.model.vision_model.modules()
            if isinstance(getattr(layer, "quant_method", None), UnquantizedLinearMethod)
            and cpu_kernels.is_tuned(layer.weight)
        ]

    def process_weights_after_loading(self) -> None:
        linears = self._tower_linears()
        for block in self.model.vision_model.encoder.layers if linears else ():
            block.self_attn.attn = Attention(block.self_attn.num_heads_per_partition)
            mlp = block.mlp
            if mlp.fc1 in linears and mlp.config.hidden_act == "gelu_pytorch_tanh":
                loading.use_kernel(mlp.fc1, cpu_kernels.pack(mlp.fc1, "tanh"))
                mlp.activation_fn = nn.Identity()
                linears.remove(mlp.fc1)
        for layer in linears:
            loading.use_kernel(layer, cpu_kernels.pack(layer))

    def embed_multimodal(self, **kwargs: Any) -> list[Tensor]:
        """A page at a time: its tiles fill a card, and no step holds more than the profile saw."""
        return list(map(self._page, kwargs["pixels"], kwargs["plan"]))

    def _page(self, page: Tensor, plan: Tensor) -> Tensor:
        tiles = tiles_of(page, plan.tolist(), self.config.vision_config.image_size)
        # A CPU gains nothing from a batch, and one tile's states fit its cache.
        states = torch.cat(list(map(self._one, tiles))) if tiles.is_cpu else self._encode(tiles)
        return states.flatten(0, 1)

    def _encode(self, tiles: Tensor) -> Tensor:
        return self.model.connector(self.model.vision_model(self.normalize(tiles, self.dtype)))

    def _one(self, tile: Tensor) -> Tensor:
        """A tile of one colour, as the empty part of a page is, is encoded only once."""
        if not (tile == tile[:, :1, :1]).all():
            return self._encode(tile[None])
        colour = tuple(tile[:, 0, 0].tolist())
        if colour not in self.plain_tiles:
            self.plain_tiles[colour] = self._encode(tile[None])
        return self.plain_tiles[colour]
