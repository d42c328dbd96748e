"""transformers as a peer, in a process of its own and set up at its best."""

import io
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from PIL import Image

from benchmarks.load import Figures
from benchmarks.meter import metered

GPU = torch.cuda.is_available()


def device() -> str:
    return torch.cuda.get_device_name() if GPU else f"{os.cpu_count()} CPU cores"


@cache
def _florence(folder: str) -> Any:
    from transformers import Florence2ForConditionalGeneration

    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = Florence2ForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float16 if GPU else dtype
    )
    return model.to("cuda" if GPU else "cpu")


def florence_in_transformers(
    folder: str, files: Sequence[bytes], prompt: list[int], batch: int, tokens: int
) -> Figures:
    """From JPEG bytes to ids. The first batch warms up; the next is prepared while one runs."""
    from transformers import CLIPImageProcessor

    from tests.support.florence import IMAGE_SETTINGS

    model, processor = _florence(folder), CLIPImageProcessor(**IMAGE_SETTINGS)
    device = model.device

    def prepare(file: bytes) -> torch.Tensor:
        return processor(Image.open(io.BytesIO(file)), return_tensors="pt").pixel_values

    def run(pixels: list[torch.Tensor]) -> None:
        ids = model.generate(
            input_ids=torch.tensor([prompt] * len(pixels), device=device),
            pixel_values=torch.cat(pixels).to(device, model.dtype),
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            num_beams=1,
        )
        assert len(ids.tolist()[0]) == tokens + 1

    latencies, rest = [], files[batch:]
    try:
        run([prepare(file) for file in files[:batch]])
        with ThreadPoolExecutor(8) as pool, metered(os.getpid()) as use:
            prepared = (pool.map if batch > 1 else map)(prepare, rest)
            for _ in range(len(rest) // batch):
                start = time.perf_counter()
                run([next(prepared) for _ in range(batch)])
                latencies += [time.perf_counter() - start] * batch
    finally:
        torch.cuda.empty_cache()  # the card is the other contender's next
    return Figures.of(latencies, use)
