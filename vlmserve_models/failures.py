"""Carries the cause of a failure, and the requests behind it, out of vLLM's subprocesses.

vLLM's own error only says "see root cause above", in a log that the caller never sees.
"""

import faulthandler
import logging
import os
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_VARIABLE = "VLMSERVE_FAILURE_FOLDER"
# What the engine core raises when a worker was killed from outside.
WORKER_LOST = ("Executor failed.", "cancelled")


class FailureRecord:
    """Written by the vLLM processes that this one starts from now on."""

    def __init__(self) -> None:
        self.temporary = tempfile.TemporaryDirectory(prefix="vlmserve-")
        self.folder = Path(self.temporary.name)
        for name in ("cause", "starting"):
            (self.folder / name).touch()
        record_nothing_here()
        os.environ[_VARIABLE] = self.temporary.name

    @property
    def cause(self) -> str:
        """The first fatal error or signal. Empty if a process was killed from outside."""
        cause = (self.folder / "cause").read_text().partition("\0")[0]  # each rank may write one
        return "" if cause in WORKER_LOST else cause

    def implicates(self, request_id: str) -> bool:
        """Whether the request was new in the last step; or, if none was, any request is."""
        starting = (self.folder / "starting").read_text()
        return request_id in starting or not starting


def note_starting(request_ids: Iterable[str]) -> None:
    """Noted before the step is run, since a process that crashes may get no later chance."""
    if file := _opened("starting"):
        os.ftruncate(file, 0)
        os.write(file, " ".join(request_ids).encode())


def record_failures() -> None:
    if not (file := _opened("cause")):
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


def record_nothing_here() -> None:
    """For a process that loads our plugin, but whose failure is not the engine's."""
    os.environ.pop(_VARIABLE, None)
    _opened("cause")  # remembers that there is no such file


@cache
def _opened(name: str) -> int | None:
    folder = os.environ.get(_VARIABLE)
    return os.open(Path(folder, name), os.O_WRONLY | os.O_APPEND) if folder else None
