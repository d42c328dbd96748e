"""CPU time and peak memory of a process and all that it started."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


@dataclass
class Use:
    seconds: float = 0
    cpu_seconds: float = 0
    peak_mib: float = 0


def family(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def memory_mib(pid: int) -> float:
    """Proportional set size, which counts shared pages once."""
    total = 0
    for process in family(pid):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def cpu_seconds(pid: int) -> float:
    total = 0.0
    for process in family(pid):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


@contextmanager
def metered(pid: int, every: float = 5) -> Iterator[Use]:
    """Reading memory costs CPU time too, so it is read only `every` seconds."""
    use, done = Use(), threading.Event()

    def watch() -> None:
        while not done.wait(every):
            use.peak_mib = max(use.peak_mib, memory_mib(pid))

    threading.Thread(target=watch, daemon=True).start()
    before, start = cpu_seconds(pid), time.perf_counter()
    try:
        yield use
    finally:
        use.seconds = time.perf_counter() - start
        done.set()
    use.cpu_seconds = cpu_seconds(pid) - before
    use.peak_mib = max(use.peak_mib, memory_mib(pid))
