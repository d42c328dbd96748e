"""The one way through the stages."""

from collections.abc import Mapping
from dataclasses import dataclass

from ray.exceptions import RayTaskError
from ray.serve.handle import DeploymentHandle

from processors.errors import ServeError
from processors.messages import Job, Outcome


@dataclass(frozen=True)
class Pipeline:
    preprocess: DeploymentHandle
    engines: Mapping[str, DeploymentHandle]
    postprocess: DeploymentHandle

    async def run(self, job: Job) -> Outcome:
        # Each response is passed on unawaited, so that pixels never visit the ingress.
        prompt = self.preprocess.remote(job)
        generation = self.engines[job.model].remote(prompt)
        try:
            outcome: Outcome = await self.postprocess.remote(generation)
        except RayTaskError as error:
            if isinstance(error.cause, ServeError):
                raise error.cause from None
            raise
        return outcome
