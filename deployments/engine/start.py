"""Starts vLLM with defaults that suit the device it finds."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import ray
import torch
from vllm import envs
from vllm.config import VllmConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.placement import sizing
from vlmserve.deployments.placement.cards import Card
from vlmserve.deployments.placement.sizing import Size
from vlmserve.processors.families.spec import LONGEST_DEFAULT_CONTEXT
from vlmserve.protocol.errors import closest
from vlmserve_models.patches import front_end
from vlmserve_models.patches.scheduler import use_our_scheduler

# These kernels are compiled with nvcc when first used. Each has a stand-in that needs none.
WITHOUT_NVCC = (
    "VLLM_USE_FLASHINFER_SAMPLER",
    "VLLM_ALLREDUCE_USE_FLASHINFER",
    "VLLM_BLOCKSCALE_FP8_GEMM_FLASHINFER",
    "VLLM_USE_DEEP_GEMM",
)


def start(model: ServedModel, size: Size, card: Card | None) -> AsyncLLM:
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # a Ray worker cannot be forked safely
    front_end.skip_renderer_warm_up()
    if current_platform.is_cpu():
        _use_all_cores(model.config.tensor_parallel_size)
    config, loggers = engine_config(model, size, card), [RayPrometheusStatLogger]
    return AsyncLLM.from_vllm_config(config, stat_loggers=loggers, disable_log_stats=True)


def engine_config(model: ServedModel, size: Size, card: Card | None) -> VllmConfig:
    """Also sets the variables that the engine's processes will read."""
    if current_platform.is_cpu() != (card is None):
        wanted, found = ("gpu", "CPU") if card else ("cpu", "GPU")
        raise ValueError(
            f"`device` is {wanted}, but vLLM's {found} build is installed. "
            f"Install the {wanted} extra."
        )
    _keep_what_is_compiled()
    for name in WITHOUT_NVCC:
        os.environ.setdefault(name, "0")
    device = _gpu_args(model, size, card) if card else cpu_args(model)
    sized = {"max_num_seqs": size.batch, "max_num_batched_tokens": size.step_tokens}
    config = engine_args(model, device | sized).create_engine_config()
    if not card and config.cache_config.kv_cache_memory_bytes is None:
        config.cache_config.kv_cache_memory_bytes = _cpu_cache_bytes(config)
    use_our_scheduler(config)
    return config


def engine_args(model: ServedModel, device: dict[str, Any]) -> AsyncEngineArgs:
    setup, ranks = model.setup, model.config.tensor_parallel_size
    if current_platform.is_cpu():
        front_end.inspect_models_here()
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
        "limit_mm_per_prompt": {"video": 0, "audio": 0},  # or memory is set aside for them
        **device,
        **model.spec.engine_args,
    }
    known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    for key, value in model.config.engine.items():
        if key not in known:
            hint = f" Did you mean {guess!r}?" if (guess := closest(key, known)) else ""
            raise ValueError(f"`engine.{key}` is not one of vLLM's engine arguments.{hint}")
        merge = isinstance(value, dict) and isinstance(args.get(key), dict)
        args[key] = args[key] | value if merge else value
    if model.family.prompter:
        args["max_model_len"] = model.spec.context
    elif "max_model_len" not in args:
        longest = AsyncEngineArgs(**args).create_model_config().max_model_len
        args["max_model_len"] = min(longest, LONGEST_DEFAULT_CONTEXT)
    return AsyncEngineArgs(**args)


def cpu_args(model: ServedModel) -> dict[str, Any]:
    # Half precision is emulated, and slower, on CPUs that lack these instructions.
    native = torch.cpu._is_avx512_bf16_supported()
    # Compiling takes minutes, and needs a C++ compiler.
    eager = model.config.engine.get("enforce_eager", True)
    return {
        "dtype": "bfloat16" if native else "float32",
        "enforce_eager": eager,
        "skip_mm_profiling": eager,  # the profile is what compiles a tower before any request
        "worker_cls": "vlmserve_models.patches.cpu_worker.EagerCPUWorker",
    }


def _gpu_args(model: ServedModel, size: Size, card: Card) -> dict[str, Any]:
    return {
        "dtype": sizing.dtype(model, card),
        "gpu_memory_utilization": sizing.utilization(size.cards, card),
        "worker_cls": "vlmserve_models.patches.card_worker.CardWorker",
        "compilation_config": {"pass_config": {"fuse_allreduce_rms": False}},  # it needs nvcc
    }


def _keep_what_is_compiled() -> None:
    """Beside vLLM's own. torch would put a compiled tower under TMPDIR, which does not last."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # Importing torch may have set this variable to its default.
    if os.environ.get("TORCHINDUCTOR_CACHE_DIR") in (None, default_cache_dir()):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(envs.VLLM_CACHE_ROOT, "inductor"))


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
    return max(
        sizing.CPU_CACHE_BYTES, 2 * model.max_model_len * model.get_num_layers(parallel) * width
    )
