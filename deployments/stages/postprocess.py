"""Postprocess: parses what was generated, and cuts a page's pictures out."""

import asyncio
from collections.abc import Sequence

from vlmserve.deployments.catalog import Catalog, ServedModel
from vlmserve.deployments.config import AppConfig
from vlmserve.deployments.stages.base import Stage
from vlmserve.processors.inputs import files
from vlmserve.processors.messages import Generated, Job, Page, Parsed
from vlmserve.processors.parse import parse, with_crops


class Postprocess(Stage):
    def __init__(self, config: AppConfig, models: Sequence[ServedModel]) -> None:
        super().__init__()
        self.limits = config.limits
        self.catalog = Catalog(models)

    async def __call__(self, job: Job, generated: Generated) -> list[Parsed]:
        found = parse(self.catalog[job.model], job, generated)
        if not (job.crops and any(b.label == "picture" for p in found for b in p.blocks)):
            return found
        (page,) = job.images
        assert isinstance(page, Page)
        document, limit = await page.document, self.limits.image_pixels
        image, _ = await asyncio.to_thread(files.page, document, page.index, limit)
        return [await asyncio.to_thread(with_crops, parsed, image) for parsed in found]

    async def to_html(self, markdown: str) -> str:
        from vlmserve.processors.pages import rendering

        return await asyncio.to_thread(rendering.to_html, markdown)
