"""A card that is not there. vLLM's GPU build, its worker and ours all run as they are.

Its tensors live on a stand-in device: `meta`, which has shapes and no numbers, or `cpu`.
"""

import ctypes
import gc
import multiprocessing
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import torch


class Kind(NamedTuple):
    mib: int  # as CUDA reports it
    capability: tuple[int, int]
    processors: int
    shared_kib: int  # for one block of threads


KINDS = {
    "T4": Kind(14_913, (7, 5), 40, 64),
    "L4": Kind(22_563, (8, 9), 58, 99),
    "A10G": Kind(22_587, (8, 6), 80, 99),
    "L40S": Kind(45_458, (8, 9), 142, 99),
    "A100": Kind(40_326, (8, 0), 108, 163),
    "H100": Kind(81_079, (9, 0), 132, 227),
    "H200": Kind(143_156, (9, 0), 132, 227),
    # These have no config of their own.
    "V100": Kind(16_144, (7, 0), 80, 96),
    "RTX 3060": Kind(11_900, (8, 6), 28, 99),
    "B200": Kind(182_631, (10, 0), 148, 227),
}
card = SimpleNamespace(name="H100", count=8, neighbours=0, limit=None)


def kind():
    return KINDS[card.name]


def properties(device=None):
    return SimpleNamespace(
        name=f"NVIDIA {card.name}",
        total_memory=kind().mib * 2**20,
        major=kind().capability[0],
        minor=kind().capability[1],
        multi_processor_count=kind().processors,
        shared_memory_per_block_optin=kind().shared_kib * 1024,
        shared_memory_per_block=48 * 1024,
        regs_per_multiprocessor=65536,
        max_threads_per_multi_processor=1024 if kind().capability == (7, 5) else 2048,
        max_threads_per_block=1024,
        warp_size=32,
        L2_cache_size=2**22,
        gcnArchName="",
        is_integrated=False,
        uuid="0",
    )


@cache
def driver():
    """A libcuda that knows its version and fails every other call, so that vLLM's kernels load."""
    wanted = set()
    for library in Path(find_spec("vllm").origin).parent.rglob("*.so"):
        symbols = subprocess.check_output(["nm", "-D", "--undefined-only", library], text=True)
        wanted |= {s for s in symbols.split() if s[:2] == "cu" and s[2].isupper() and "@" not in s}
    lines = [f"int {name}() {{ return 100; }}" for name in wanted - {"cuDriverGetVersion"}]
    lines += ["int version = 13000;", "int cuDriverGetVersion(int *v) { *v = version; return 0; }"]
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o"]
        subprocess.run([*command, file.name], input="\n".join(lines), text=True, check=True)
        return ctypes.c_int.in_dll(ctypes.CDLL(file.name), "version")


def plug_in():
    """Before vLLM is imported. Enough to read the card, and to build configs."""
    # With this unset, vLLM asks Triton for a driver, and turns Triton and its V2 runner off.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    driver()
    torch.cuda.get_device_properties = properties
    torch.cuda.device_count = lambda: card.count
    torch.cuda.current_device = lambda: 0
    torch.accelerator.current_device_index = lambda: 0


def load_vllm():
    plug_in()
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "8.9 9.0"  # what it would read from the card
    from vllm import platforms

    name = "vllm.platforms.cuda.NonNvmlCudaPlatform"  # the one that asks torch about the card
    platforms.resolve_current_platform_cls_qualname = lambda: name
    platforms._current_platform = None
    from vllm.model_executor.models import registry

    platform = type(platforms.current_platform)
    platform.is_pin_memory_available = classmethod(lambda _: False)
    platform.device_count = classmethod(lambda _: card.count)
    platform.get_device_capability = classmethod(platform.get_device_capability.__wrapped__)
    registry._run_in_subprocess = lambda inspect: inspect()  # a new process would have no card


def on(name, work, *args):
    """Run `work` on the named card, in a process of its own: vLLM remembers the first it sees."""
    global _job
    _job = name, work, args  # the fork inherits these; a pickled tokenizer takes seconds
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(_do_job).result()


def _do_job():
    card.name, work, args = _job
    gc.freeze()  # vLLM collects garbage a dozen times as it starts
    return work(*args)


class Idle:
    """A stream or an event. The stand-in device does all its work at once."""

    def __init__(self, *args, **kwargs):
        pass

    def __getattr__(self, name):
        return lambda *args, **kwargs: True


def power_on(memory):
    """Enough to run a worker. `memory` has the bytes that are `held`, and their `peak`."""
    total = properties().total_memory

    def limit(fraction, device=None):
        card.limit = fraction * total

    def free():
        return total - memory.held - card.neighbours

    def stats():
        return {"allocated_bytes.all.peak": memory.peak, "allocated_bytes.all.current": memory.held}

    for module in (torch.cuda, torch.accelerator):
        # Each is a function of its own, since dynamo keeps a rule for each.
        for name in ("synchronize", "empty_cache", "set_stream", "set_device", "set_device_index"):
            setattr(module, name, lambda *args, **kwargs: None)
        module.device_count = lambda: card.count
        module.current_stream = lambda device=None: Idle()
        module.memory_stats = lambda device=None: stats()
        module.memory_allocated = lambda device=None: memory.held
        module.memory_reserved = lambda device=None: memory.held
        module.max_memory_allocated = lambda device=None: memory.peak
        module.reset_peak_memory_stats = lambda device=None: setattr(memory, "peak", memory.held)
    torch.accelerator.get_memory_info = lambda device=None: (free(), total)
    torch.cuda.mem_get_info = lambda device=None: (free(), total)
    torch.Event, torch.cuda.Event, torch.cuda.Stream = (type("Idle", (Idle,), {}) for _ in range(3))
    torch.cuda.stream = lambda stream: nullcontext()
    torch.cuda.device = type("Chosen", (nullcontext,), {})
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.set_per_process_memory_fraction = limit
    torch.Tensor.record_stream = lambda tensor, stream: None
