"""Graphics cards: those known by name, the one in this machine, and what running on it takes."""

import ctypes
import os
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from vlmserve.protocol.errors import ServeError

DRIVERS = {12: 525, 13: 580}  # the first NVIDIA driver for each major version of CUDA


@dataclass(frozen=True, order=True)
class Card:
    gib: float
    capability: tuple[int, int]

    @property
    def has_bfloat16(self) -> bool:
        return self.capability >= (8, 0)


# By Ray's names, for clusters whose workers are not up yet. Each is the smallest of its name.
CARDS = {
    "T4": Card(14.5, (7, 5)),
    "L4": Card(21.9, (8, 9)),
    "A10": Card(21.9, (8, 6)),
    "A10G": Card(21.9, (8, 6)),
    "L40S": Card(44.3, (8, 9)),
    "A100": Card(39.3, (8, 0)),
    "H100": Card(79.1, (9, 0)),
    "H200": Card(139.7, (9, 0)),
    "B200": Card(178.3, (10, 0)),
}


def card_here() -> Card:
    """The smallest card that this process sees, or one line on why no engine could use it."""
    import torch  # takes seconds, and most stages do without

    cuda = int((torch.version.cuda or "0").split(".")[0])
    if (supported := _driver_cuda()) < cuda:
        state = f"supports only CUDA {supported}" if supported else "is missing"
        raise _unfit(
            f"The NVIDIA driver {state}, and torch and vLLM are built for CUDA {cuda}. "
            f"Install driver {DRIVERS.get(cuda, 580)} or later."
        )
    if not torch.cuda.device_count():
        raise _unfit("torch finds no card. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.")
    found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    card = min(Card(p.total_memory / 2**30, (p.major, p.minor)) for p in found)
    if card.capability < (7, 5):
        raise _unfit("This card is too old for vLLM. Use a T4 or later (compute capability 7.5).")
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    compiler = any(map(shutil.which, compilers))
    if not (compiler and Path(sysconfig.get_path("include"), "Python.h").exists()):
        raise _unfit(
            "On a GPU, Triton needs a C compiler and Python's headers. Install them: "
            "apt-get install gcc libc6-dev python3-dev"
        )
    return card


def _driver_cuda() -> int:
    """Asked of the library that torch will load, which may be newer than the kernel's module."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000


def _unfit(why: str) -> ServeError:
    return ServeError(why, 500, "model_failed")
