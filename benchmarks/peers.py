"""The alternatives, each in processes of its own and set up at its best."""

import io
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import httpx
import torch
from PIL import Image

from benchmarks.load import Figures
from benchmarks.meter import metered
from vlmserve.deployments.cluster.processes import end_session

GPU = torch.cuda.is_available()


def device() -> str:
    return torch.cuda.get_device_name() if GPU else f"{os.cpu_count()} CPU cores"


@contextmanager
def vllm_serve(source: str, *flags: str) -> Iterator[tuple[str, int]]:
    """Stock vLLM, without our plugin: its URL and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {"VLLM_PLUGINS": "", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    if GPU:
        environment["OMP_NUM_THREADS"] = "1"
        if not shutil.which("nvcc"):
            environment["VLLM_USE_FLASHINFER_SAMPLER"] = "0"  # or it would not start
        flags = (*flags, "--gpu-memory-utilization", "0.45")
        command = ["vllm.entrypoints.cli.main", "serve", source]
    else:
        environment |= {
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": str(os.cpu_count()),
        }
        flags = (*flags, "--kv-cache-memory-bytes", str(2**30), "--skip-mm-profiling")
        command = ["vllm.entrypoints.openai.api_server", "--model", source]
    log = tempfile.TemporaryFile()  # noqa: SIM115
    process = subprocess.Popen(
        [sys.executable, "-m", *command, "--host", "127.0.0.1", "--port", str(port), *flags],
        env=os.environ | environment,
        stdout=log,
        stderr=log,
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
            log.seek(0)
            raise RuntimeError(f"vllm serve did not start:\n{log.read().decode()[-8000:]}")
        yield url, process.pid
    finally:
        end_session(process.pid)
        process.wait()
        log.close()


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
