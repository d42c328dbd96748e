"""Carries the cause of a failed start out of vLLM's subprocesses.

vLLM's own error only says "see root cause above", in a log that the caller never sees.
"""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_VARIABLE = "VLMSERVE_FAILURE_FILE"


@contextmanager
def root_cause() -> Iterator[None]:
    """Replace an error with the first one logged by a vLLM process started in this block."""
    with tempfile.NamedTemporaryFile("r", prefix="vlmserve-") as file:
        os.environ[_VARIABLE] = file.name
        try:
            yield
        except Exception as error:
            if cause := file.read():
                raise RuntimeError(cause) from error
            raise
        finally:
            del os.environ[_VARIABLE]


def record_failures() -> None:
    if name := os.environ.get(_VARIABLE):
        path = Path(name)

        def note(record: logging.LogRecord) -> bool:
            error = record.exc_info and record.exc_info[1]
            if error and record.levelno >= logging.ERROR and path.exists() and not path.read_text():
                path.write_text(str(error) or repr(error))
            return True

        # Filters on these loggers outlive vLLM's reconfiguring of its handlers.
        for logger in ("vllm.v1.engine.core", "vllm.v1.executor.multiproc_executor"):
            logging.getLogger(logger).addFilter(note)
