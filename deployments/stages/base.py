"""What every deployment does as it starts."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from ray.exceptions import RayTaskError
from ray.serve.exceptions import RayServeException

from vlmserve.deployments.cluster import patches
from vlmserve.protocol.errors import ServeError


class Stage:
    def __init__(self) -> None:
        ServeError.stage_here = type(self).__name__.lower()
        patches.apply()
        # Ray would print a refusal that was passed on between stages, and never awaited here.
        os.environ["RAY_IGNORE_UNHANDLED_ERRORS"] = "1"
        logging.getLogger("ray.serve").addFilter(_not_a_refusal)


@contextmanager
def loading() -> Iterator[None]:
    """For making many objects that last. Looking for garbage among them takes a third longer."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _not_a_refusal(record: logging.LogRecord) -> bool:
    """Serve logs every exception. A refusal is no fault of ours, and may quote the caller."""
    return not (record.exc_info and isinstance(root_of(record.exc_info[1]), ServeError))


def root_of(error: BaseException | None) -> BaseException | None:
    """An error as it was raised, however many stages it has crossed."""
    if error and type(error) is RayServeException and error.__context__:  # an earlier stage died
        error = error.__context__
    while isinstance(error, RayTaskError):
        error = error.cause
    return error


def end_replica(why: str) -> NoReturn:
    """Serve stops routing to a dead replica at once, but to an unhealthy one only after a while."""
    logging.getLogger("ray.serve").error("%s. This replica ends, and will be replaced.", why)
    os._exit(1)
