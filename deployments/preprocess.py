"""Preprocess: a Job's file and tasks become uint8 pixels and prompt ids."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from deployments.catalog import Catalog, Model
from deployments.config import AppConfig
from deployments.fetch import Fetcher
from deployments.stage import Stage
from processors import images
from processors.messages import Job, Prompt, Query
from processors.results import Size


class Preprocess(Stage):
    def __init__(self, config: AppConfig, models: Sequence[Model]) -> None:
        super().__init__()
        self.limits = config.limits
        self.catalog = Catalog(models)
        self.fetcher = Fetcher(config.fetch, config.limits.request_bytes)
        # Pillow releases the GIL. The bound is on memory: each thread holds a decoded image.
        self.threads = ThreadPoolExecutor(2)
        for model in models:
            model.family.check()

    async def __call__(self, job: Job) -> Prompt:
        data = await self.fetcher.read(job.image, "image")
        return await asyncio.wrap_future(self.threads.submit(self._prompt, job, data))

    def _prompt(self, job: Job, data: bytes) -> Prompt:
        family = self.catalog[job.model].family
        image = images.decode(data, self.limits.image_pixels)
        size = Size(width=image.width, height=image.height)
        pixels = family.preprocess(image)
        queries = []
        for ask in job.asks:
            tokenized = family.build_prompt(family.instruction(ask, size), pixels)
            queries.append(Query(ask, tokenized, family.sampling_for(tokenized, job.sampling)))
        return Prompt(size, tuple(queries))
