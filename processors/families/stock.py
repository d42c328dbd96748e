"""Any other model that vLLM serves, as plain chat. vLLM's own renderer builds its prompts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from PIL import Image

from processors.errors import ServeError
from processors.families.base import Family, Setup
from processors.footprint import Footprint, Tower, patch_work
from processors.images import to_pixels
from processors.messages import Pixels, Sampling

SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
BUDGET = 12_845_056  # Qwen-VL's own limit; other models' processors shrink far below it


class Stock(Family):
    name = "chat"
    rendered_by_vllm = True
    placeholders = ""  # the renderer asks vLLM

    @classmethod
    def matches(cls, setup: Setup) -> bool:
        return True

    def check(self) -> None:
        _ = self.vocabulary

    @property
    def default_sampling(self) -> Sampling:
        """The makers' own, as `vllm serve` applies them."""
        config = self.generation_config
        return {key: config[key] for key in SAMPLING_KEYS if config.get(key) is not None}

    @property
    def sees(self) -> bool:
        described = {"vision_config", "vision_encoder"} & self.checkpoint.config.keys()
        return bool(described or self.checkpoint.image_settings)

    @property
    def budget(self) -> int:
        return self.setup.max_pixels or BUDGET

    @cached_property
    def footprint(self) -> Footprint:
        if not self.sees:
            return super().footprint
        # Each model's processor has sizes of its own. These are Pixtral's, with room for merging.
        tower = Tower(4096, 2**21, 4 * 4096 * patch_work(self.checkpoint.config))
        # vLLM refuses an image of more tokens than a step, if it is larger than it had expected.
        return replace(super().footprint, tower=tower, usual_tokens=2048, least_step=tower.tokens)

    def preprocess(self, image: Image.Image) -> Pixels:
        scale = (self.budget / (image.width * image.height)) ** 0.5
        if scale < 1:
            size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
            image = image.resize(size, Image.Resampling.BICUBIC)
        return to_pixels(image)

    def preprocess_for_chat(self, image: Image.Image, options: Mapping[str, int]) -> Pixels:
        if "Qwen" not in self.checkpoint.image_settings.get("image_processor_type", ""):
            return super().preprocess_for_chat(image, options)
        if max(options.values(), default=0) > self.budget:
            raise ServeError(f"`mm_processor_kwargs` may not exceed {self.budget:,} pixels.")
        return self.preprocess(image)
