"""Memory over many distinct images, half to a generated Florence-2 and half to a dots.ocr."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import typer
from PIL import Image

from benchmarks.meter import memory_mib
from tests.support import dots, florence, ok, saved, serving


def send(http: httpx.Client, models: list[str], numbers: range) -> None:
    def one(number: int) -> None:
        noise = np.random.default_rng(number).integers(0, 256, (256, 256, 3), dtype=np.uint8)
        form = {"model": models[number % len(models)], "task": "ocr", "max_tokens": "2"}
        ok(http.post("/v1/tasks", data=form, files={"image": saved(Image.fromarray(noise), "BMP")}))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(one, numbers))


def main(images: int = 5000) -> None:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        florence.save_microsoft(florence.trained(), Path(first))
        dots.save(Path(second))
        with serving({"source": first}, {"source": second}, verbose=False) as http:
            levels, step = [], images // 10
            for start in range(0, images, step):
                send(http, [first, second], range(start, start + step))
                levels.append(memory_mib(http.pid))
                print(f"{start + step} images: {levels[-1]:,.0f} MiB", flush=True)
    growth = max(levels) / levels[0] - 1
    print(f"growth after the first tenth: {growth:.1%}")
    raise typer.Exit(growth > 0.05)


if __name__ == "__main__":
    typer.run(main)
