"""The alternatives, each in processes of its own and set up at its best."""

import io
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import torch
from PIL import Image

from benchmarks.load import Figures
from benchmarks.meter import metered
from deployments.processes import end_session

GPU = torch.cuda.is_available()


@contextmanager
def vllm_serve(source: str, *flags: str, api_processes: int = 1) -> Iterator[tuple[str, int]]:
    """Stock vLLM, without our plugin: its URL and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {"VLLM_PLUGINS": "", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    if GPU:
        environment["OMP_NUM_THREADS"] = "1"
        flags = (*flags, "--api-server-count", str(api_processes))
        command = ["vllm.entrypoints.cli.main", "serve", source]
    else:
        environment |= {
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": str(os.cpu_count()),
        }
        flags = (*flags, "--kv-cache-memory-bytes", str(2**30), "--skip-mm-profiling")
        command = ["vllm.entrypoints.openai.api_server", "--model", source]
    process = subprocess.Popen(
        [sys.executable, "-m", *command, "--host", "127.0.0.1", "--port", str(port), *flags],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    url = f"http://127.0.0.1:{port}"
    try:
        while process.poll() is None:
            with suppress(httpx.TransportError):
                if httpx.get(f"{url}/health", trust_env=False).is_success:
                    break
            time.sleep(1)
        else:
            raise RuntimeError(
                f"vllm serve did not start. To see why, run: {' '.join(process.args)}"
            )
        yield url, process.pid
    finally:
        end_session(process.pid)
        process.wait()


def florence_in_transformers(
    folder: str, files: Sequence[bytes], prompt: list[int], batch: int, tokens: int
) -> Figures:
    """From JPEG bytes to ids. The first batch warms up; the next is prepared while one runs."""
    from transformers import CLIPImageProcessor, Florence2ForConditionalGeneration

    from tests.support.florence import IMAGE_SETTINGS

    device = "cuda" if GPU else "cpu"
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = Florence2ForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float16 if GPU else dtype
    )
    model, processor = model.to(device), CLIPImageProcessor(**IMAGE_SETTINGS)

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

    run([prepare(file) for file in files[:batch]])
    latencies, rest = [], files[batch:]
    with ThreadPoolExecutor(8) as pool, metered(os.getpid()) as use:
        prepared = (pool.map if batch > 1 else map)(prepare, rest)
        for _ in range(len(rest) // batch):
            start = time.perf_counter()
            run([next(prepared) for _ in range(batch)])
            latencies += [time.perf_counter() - start] * batch
    return Figures.of(latencies, use)
