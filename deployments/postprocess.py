"""Postprocess: a Generation's tokens become results, in pixels of the original."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from deployments.catalog import Catalog, Model
from deployments.config import AppConfig
from deployments.stage import Stage
from processors import confidence, documents, images
from processors.decoding import text_of
from processors.layout import Block
from processors.messages import Answer, Finding, Frame, Generation, Outcome, Page, Wanted
from processors.results import Result


class Postprocess(Stage):
    def __init__(self, config: AppConfig, models: Sequence[Model]) -> None:
        super().__init__()
        self.limits = config.limits
        self.catalog = Catalog(models)

    async def __call__(self, generation: Generation, wanted: Wanted) -> Outcome:
        findings = [await self._finding(a, generation.frame, wanted) for a in generation.answers]
        return Outcome(generation.frame, tuple(findings), generation.usage)

    async def _finding(self, answer: Answer, frame: Frame | None, wanted: Wanted) -> Finding:
        echoed = answer if wanted.answers else None
        if not (answer.ask and frame):
            return Finding(None, answer=echoed)
        family = self.catalog[wanted.model].family
        good = replace(answer, tokens=answer.tokens[: answer.good])
        reading = family.postprocess(answer.ask, good, frame)
        result = Result(
            task=answer.ask.name,
            text=reading.text,
            regions=reading.regions,
            finish_reason=answer.finish_reason,
            partial=answer.cut or not reading.understood or bool(frame.fault),
            raw=text_of(answer.tokens),
        )
        blocks = reading.blocks if wanted.blocks else ()
        if wanted.words:
            blocks = confidence.with_words(blocks, good.tokens, family.markup)
        if wanted.crops_from and any(block.label == "picture" for block in blocks):
            blocks = await self._with_crops(blocks, wanted.crops_from)
        return Finding(result, blocks, echoed)

    async def _with_crops(self, blocks: Sequence[Block], page: Page) -> list[Block]:
        document = await page.document

        def cut() -> list[Block]:
            image, _ = documents.page(document, page.index, self.limits.image_pixels)
            return [
                replace(b, crop=images.crop(image, b.box)) if b.label == "picture" and b.box else b
                for b in blocks
            ]

        return await asyncio.to_thread(cut)

    async def to_html(self, markdown: str) -> str:
        from processors import rendering  # only the playground needs it

        return await asyncio.to_thread(rendering.to_html, markdown)
