"""Carries the cause of a failure, and the requests behind it, out of vLLM's subprocesses.

vLLM's own error only says "see root cause above", in a log that the caller never sees.
"""

import faulthandler
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_VARIABLE = "VLMSERVE_FAILURE_FOLDER"
_NAMES = ("cause", "starting")
# What the engine core raises when a worker was killed from outside.
WORKER_LOST = ("Executor failed.", "cancelled")


class FailureRecord:
    """Written by the vLLM processes that are started within `recording`."""

    def __init__(self) -> None:
        self.files: dict[str, int] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Each process keeps the files open, so nothing is left on disk, however it ends."""
        _opened()  # remembers that there are no files, so this process's own errors stay out
        with tempfile.TemporaryDirectory(prefix="vlmserve-") as folder:
            self.files = {name: os.open(Path(folder, name), os.O_CREAT) for name in _NAMES}
            os.environ[_VARIABLE] = folder
            try:
                yield
            finally:
                del os.environ[_VARIABLE]

    @property
    def cause(self) -> str:
        """The first fatal error or signal. Empty if a process was killed from outside."""
        cause = self._read("cause").partition("\0")[0]  # each rank may write one
        return "" if cause in WORKER_LOST else cause

    def implicates(self, request_id: str) -> bool:
        """Whether the request was new in the last step; or, if none was, any request is."""
        starting = self._read("starting")
        return request_id in starting or not starting

    def _read(self, name: str) -> str:
        return os.pread(self.files[name], 2**20, 0).decode(errors="replace")


def note_starting(request_ids: Iterable[str]) -> None:
    """Noted before the step is run, since a process that crashes may get no later chance."""
    if file := _opened().get("starting"):
        os.ftruncate(file, 0)
        os.write(file, " ".join(request_ids).encode())


def record_failures() -> None:
    if not (file := _opened().get("cause")):
        return
    faulthandler.enable(file, all_threads=False)

    def note(record: logging.LogRecord) -> bool:
        error = record.exc_info and record.exc_info[1]
        # An error in another thread costs only its own request.
        fatal = record.levelno >= logging.ERROR and record.threadName == "MainThread"
        if error and fatal and not os.fstat(file).st_size:
            os.write(file, (str(error) or repr(error)).encode(errors="replace") + b"\0")
        return True

    # Filters on these loggers outlive vLLM's reconfiguring of its handlers.
    for logger in ("vllm.v1.engine.core", "vllm.v1.executor.multiproc_executor"):
        logging.getLogger(logger).addFilter(note)


@cache
def _opened() -> dict[str, int]:
    folder, flags = os.environ.get(_VARIABLE), os.O_WRONLY | os.O_APPEND
    return {name: os.open(Path(folder, name), flags) for name in _NAMES} if folder else {}
