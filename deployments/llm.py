"""Starts vLLM with defaults that suit the device it finds."""

import dataclasses
import os
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import ray
import torch
from filelock import FileLock
from vllm.config import VllmConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.renderers import BaseRenderer
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from deployments.catalog import Model
from processors.errors import closest
from processors.families.base import LONGEST_DEFAULT_CONTEXT
from vlmserve_models.failures import root_cause


def start(model: Model, gpus: float) -> AsyncLLM:
    ranks = model.config.tensor_parallel_size
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # a Ray worker cannot be forked safely
    # The engine renders no prompts, and this warm-up would hold up its first requests for seconds.
    BaseRenderer.start_mm_warmup_in_background = lambda _: None
    if current_platform.is_cpu():
        _use_all_cores(ranks)
    config = engine_args(model, gpus).create_engine_config()
    if current_platform.is_cpu() and config.cache_config.kv_cache_memory_bytes is None:
        config.cache_config.kv_cache_memory_bytes = _cpu_cache_bytes(config)
    # vLLM sizes its cache by watching the card's free memory, so those who share one take turns.
    card = os.environ.get("CUDA_VISIBLE_DEVICES")
    turn = FileLock(Path(tempfile.gettempdir(), f"vlmserve-{os.getuid()}-card-{card}.lock"))
    with turn if 0 < gpus < 1 else nullcontext(), root_cause():
        return AsyncLLM.from_vllm_config(
            config, stat_loggers=[RayPrometheusStatLogger], disable_log_stats=True
        )


def engine_args(model: Model, gpus: float) -> AsyncEngineArgs:
    setup, ranks = model.setup, model.config.tensor_parallel_size
    if current_platform.is_cpu():
        # vLLM inspects a model's class in a new process, only to keep CUDA out of this one.
        registry._run_in_subprocess = lambda inspect: inspect()
    args: dict[str, Any] = {
        "model": setup.checkpoint.source,
        "revision": setup.checkpoint.revision,
        "tokenizer": setup.tokenizer.source,
        "tokenizer_revision": setup.tokenizer.revision,
        "served_model_name": model.name,  # labels vLLM's metrics
        "trust_remote_code": model.config.trust_remote_code,
        "tensor_parallel_size": ranks,
        "distributed_executor_backend": "uni" if ranks == 1 else "mp",
        "mm_processor_cache_gb": 0,  # pixels come from other processes, which cannot know of it
        **(_cpu_args() if current_platform.is_cpu() else _gpu_args(model, gpus)),
        **model.family.engine_args,
    }
    known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    for key, value in model.config.engine.items():
        if key not in known:
            hint = f" Did you mean {guess!r}?" if (guess := closest(key, known)) else ""
            raise ValueError(f"`engine.{key}` is not one of vLLM's engine arguments.{hint}")
        merge = isinstance(value, dict) and isinstance(args.get(key), dict)
        args[key] = args[key] | value if merge else value
    if not model.family.rendered_by_vllm:
        args["max_model_len"] = model.family.context
    elif "max_model_len" not in args:
        longest = AsyncEngineArgs(**args).create_model_config().max_model_len
        args["max_model_len"] = min(longest, LONGEST_DEFAULT_CONTEXT)
    return AsyncEngineArgs(**args)


def _cpu_args() -> dict[str, Any]:
    # Half precision is emulated, and slower, on CPUs that lack these instructions.
    native = torch.cpu._is_avx512_bf16_supported()
    return {
        "dtype": "bfloat16" if native else "float32",
        "enforce_eager": True,  # compiling takes minutes, and needs a C++ compiler
        "skip_mm_profiling": True,
        "worker_cls": "vlmserve_models.worker.EagerCPUWorker",
    }


def _gpu_args(model: Model, gpus: float) -> dict[str, Any]:
    if not gpus:
        raise ValueError(
            "`device` is cpu, but vLLM's GPU build is installed. Install the cpu extra."
        )
    no_bfloat16 = not current_platform.has_device_capability(80)
    return {
        "dtype": "float32" if no_bfloat16 and model.family.overflows_float16 else "auto",
        "gpu_memory_utilization": 0.85 * min(gpus, 1),
    }


def _use_all_cores(ranks: int) -> None:
    # Ray would give this process one thread, and vLLM's pinning would leave a core idle.
    here = ray.get_runtime_context().get_node_id()
    cores = next(node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == here)
    os.environ["OMP_NUM_THREADS"] = str(max(1, int(cores) // ranks))
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    # The engine core is still a process of its own; this spares it a second one for the worker.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"


def _cpu_cache_bytes(config: VllmConfig) -> int:
    """Room for two whole contexts, and at least 1 GiB. vLLM's default takes most of the RAM."""
    model, parallel = config.model_config, config.parallel_config
    width = 2 * model.get_num_kv_heads(parallel) * model.get_head_size() * model.dtype.itemsize
    return max(2**30, 2 * model.max_model_len * model.get_num_layers(parallel) * width)
