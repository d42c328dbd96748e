"""Deadlines, and trying again when a replica is lost."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ray import exceptions
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from vlmserve.deployments.stages.base import root_of
from vlmserve.protocol.errors import ServeError, unavailable

T = TypeVar("T")
ATTEMPTS = 3
LOST = (exceptions.RayActorError, exceptions.ObjectLostError, exceptions.OutOfMemoryError)


def seconds_from_now(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds


async def call(method: DeploymentHandle, *args: Any) -> Any:
    """A short call to one stage."""
    return await patiently(lambda _: method.remote(*args), seconds_from_now(120))


async def patiently(
    attempt: Callable[[bool], Awaitable[T]], deadline: float | None, attempts: int = ATTEMPTS
) -> T:
    """Try again when a replica is lost. The flag says so: this file may be what killed it."""
    number, lives = 0, float(attempts)
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                return await attempt(number > 0)
        except Exception as raised:
            error = root_of(raised)
            if isinstance(error, ServeError):
                raise error from None
            if isinstance(error, TimeoutError):
                late = "The answer was not ready in time (limits.seconds). Try again, or ask less."
                raise ServeError(late, 504, "deadline_exceeded") from None
            if isinstance(error, DeploymentUnavailableError):
                raise unavailable("The model failed to load; the server's log says why.") from None
            if not isinstance(error, LOST):
                raise
            # A lost node's replicas are only "unavailable" until Ray has given up on it.
            unsure = attempts > 1 and isinstance(error, exceptions.ActorUnavailableError)
        number, lives = number + 1, lives - (0.125 if unsure else 1)
        if lives <= 0:
            raise unavailable("A replica was lost while it worked on this request.")
        await asyncio.sleep(0.2 if number == 1 else 1)  # for Serve to stop routing to it
