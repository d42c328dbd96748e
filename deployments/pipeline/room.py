"""Bounds the jobs that are decoded for one model, by the replicas that there are to take them."""

from anyio import CapacityLimiter

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.cluster.health import States
from vlmserve.deployments.placement.sizing import Size


class Room:
    def __init__(self, model: ServedModel, size: Size, states: States, pages: int | None) -> None:
        self.deployment, self.size, self.states = model.deployment, size, states
        self.pages_in_flight = pages or size.pages_in_flight
        self.limiter = CapacityLimiter(1)
        self.inside: set[object] = set()

    async def enter(self, place: object) -> None:
        self._resize()
        await self.limiter.acquire_on_behalf_of(place)
        self.inside.add(place)

    def leave(self, place: object) -> None:
        """Whether or not it got in."""
        if place in self.inside:
            self.inside.remove(place)
            self.limiter.release_on_behalf_of(place)
            self._resize()

    def _resize(self) -> None:
        engines, ingresses = (self.states.running.get(n) or 1 for n in (self.deployment, "Ingress"))
        self.limiter.total_tokens = self.size.decoded_jobs(engines, ingresses)
