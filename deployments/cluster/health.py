"""Each model's state, from Serve's controller. No Engine is called, so none is woken."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, get_args

from ray import serve

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.cluster.patches import NO_ROOM, deployments_of
from vlmserve.protocol.errors import unavailable

State = Literal["failed", "unschedulable", "starting", "idle", "ready"]  # the worst first


class States:
    def __init__(self, models: Sequence[ServedModel]) -> None:
        self.models = models
        self.application = serve.get_replica_context().app_name
        self.waiting: defaultdict[str, set[asyncio.Timeout]] = defaultdict(set)
        self.running: dict[str, int] = {}  # each deployment's replicas, when last seen
        self.watcher: asyncio.Task[None] | None = None

    async def current(self) -> dict[str, State]:
        found = await asyncio.to_thread(deployments_of, self.application)
        self.running = {name: _running(stage) for name, stage in found.items()}

        def worst(*names: str) -> State:
            return min((_state(found.get(name)) for name in names), key=get_args(State).index)

        return {m.name: worst(m.deployment, "Preprocess", "Postprocess") for m in self.models}

    @asynccontextmanager
    async def unless_failed(self, model: str) -> AsyncIterator[None]:
        """Serve would keep a request waiting for a model that will never load."""
        self.watcher = self.watcher or asyncio.create_task(self._watch())
        try:
            async with asyncio.timeout(None) as alarm:
                self.waiting[model].add(alarm)
                try:
                    yield
                finally:
                    self.waiting[model].discard(alarm)
        except TimeoutError:
            raise unavailable(f"{model} failed to load; the server's log says why.") from None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(2)
            with suppress(Exception):  # the controller may be restarting
                states = await self.current() if any(self.waiting.values()) else {}
                for model in (name for name, state in states.items() if state == "failed"):
                    while self.waiting[model]:
                        self.waiting[model].pop().reschedule(0)


def _running(stage: dict[str, Any]) -> int:
    return sum(replica["state"] == "RUNNING" for replica in stage["replicas"])


def _state(stage: dict[str, Any] | None) -> State:
    if stage is None:  # a redeploy is being built
        return "starting"
    if _running(stage):
        return "ready"
    if stage["status"] == "DEPLOY_FAILED":
        return "failed"
    if NO_ROOM in stage["message"]:
        return "unschedulable"
    return "idle" if stage["status"] in ("HEALTHY", "DOWNSCALING") else "starting"
