"""`vllm serve` on loopback, for tests and benchmarks."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager, suppress

import httpx
import torch

from tests.support.tools import eventually, free_port, started


@contextmanager
def vllm_serve(source, *flags, plugins=""):
    """Its URL and its process's id. It is stock vLLM, unless `plugins` names ours."""
    port = free_port()
    environment = {"VLLM_PLUGINS": plugins, "VLLM_NO_USAGE_STATS": "1"}
    environment |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    if torch.cuda.is_available():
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
    command = [sys.executable, "-m", *command, "--host", "127.0.0.1", "--port", port, *flags]
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile() as log,
        started(*command, env=os.environ | environment, stdout=log, stderr=log) as process,
    ):

        def ready():
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"vllm serve did not start:\n{log.read().decode()[-8000:]}")
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/health", trust_env=False).is_success

        eventually(ready, 1800)  # it may compile for minutes
        yield url, process.pid
