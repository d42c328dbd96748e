"""vLLM's Idefics3, taking whole uint8 pages and tiling them on its own device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.model_executor.models import idefics3
from vllm.multimodal import MULTIMODAL_REGISTRY

from vlmserve_models.files import setup_of
from vlmserve_models.pixels import Normalize, lanczos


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


class PageInfo(idefics3.Idefics3ProcessingInfo):
    def get_mm_max_tokens_per_item(
        self, seq_len: int, mm_counts: Mapping[str, int]
    ) -> Mapping[str, int]:
        # Without this, each of vLLM's processes preprocesses a dummy page to find out.
        tokens = self.get_num_image_tokens(
            image_width=1, image_height=1, processor=self.get_hf_processor(), mm_kwargs={}
        )
        return {"image": tokens}


@MULTIMODAL_REGISTRY.register_processor(
    idefics3.Idefics3MultiModalProcessor,
    info=PageInfo,
    dummy_inputs=idefics3.Idefics3DummyInputsBuilder,
)
class Idefics3FromPages(idefics3.Idefics3ForConditionalGeneration):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self.dtype = vllm_config.model_config.dtype
        self.normalize = Normalize(setup_of(vllm_config.model_config).checkpoint.image_settings)

    def embed_multimodal(self, **kwargs: Any) -> Any:
        if "pixels" not in kwargs:  # vLLM's memory profiling sends its own float tiles
            return super().embed_multimodal(**kwargs)
        side = self.config.vision_config.image_size
        pages = [
            tiles_of(page, plan.tolist(), side)
            for page, plan in zip(kwargs["pixels"], kwargs["plan"], strict=True)
        ]
        states = self.model.vision_model(self.normalize(torch.cat(pages), self.dtype))
        embeddings = self.model.connector(states).split([len(tiles) for tiles in pages])
        return [page.flatten(0, 1) for page in embeddings]
