"""What the routes work with."""

from dataclasses import dataclass

from fastapi import Request
from ray.serve.handle import DeploymentHandle

from vlmserve.deployments.catalog import Catalog
from vlmserve.deployments.config import Limits
from vlmserve.deployments.http.middleware.admission import TICKET
from vlmserve.deployments.pipeline.chain import Chain
from vlmserve.deployments.pipeline.policy import Pipeline
from vlmserve.deployments.pipeline.retries import call
from vlmserve.deployments.stages.uploads import SIGNED_LINK


@dataclass(frozen=True)
class Context:
    pipeline: Pipeline
    uploads: DeploymentHandle

    @property
    def chain(self) -> Chain:
        return self.pipeline.chain

    @property
    def catalog(self) -> Catalog:
        return self.chain.catalog

    @property
    def limits(self) -> Limits:
        return self.pipeline.limits

    async def source(self, given: bytes | str) -> bytes | str:
        """A caller's file or URL. A link to one of our own uploads is never fetched."""
        link = isinstance(given, str) and SIGNED_LINK.fullmatch(given)
        return await self.content(self.uploads.read_signed, *link.groups()) if link else given

    async def content(self, method: DeploymentHandle, *args: str) -> bytes:
        """A file from another stage. It counts against the bytes that the ingress may hold."""
        data = await call(method, *args)
        TICKET.get().hold(len(data))
        return data


def context_of(request: Request) -> Context:
    return request.app.state.context
