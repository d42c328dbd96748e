"""Preprocess: fetches and decodes a job's files, apart from each other, and prepares the job."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from PIL import Image

from vlmserve.deployments.catalog import Catalog, ServedModel
from vlmserve.deployments.config import AppConfig
from vlmserve.deployments.stages.base import Stage, loading
from vlmserve.deployments.stages.decoders import Decoders
from vlmserve.deployments.stages.fetch import Fetcher
from vlmserve.processors.inputs import files, images
from vlmserve.processors.messages import Chat, Frame, Job, Page, Pixels, Prepared, Source
from vlmserve.processors.prepare import chat_prompt, check_length, prepare_chat, prepare_tasks
from vlmserve.processors.tokens.decoding import readable
from vlmserve.protocol.errors import ServeError, over_limit

Decode = Callable[[], tuple[Image.Image, Frame]]
Tokens = tuple[Sequence[int], list[str], int]  # ids, their texts, and the context's length
PREVIEW_SIDE = 1600


class Preprocess(Stage):
    def __init__(self, config: AppConfig, models: Sequence[ServedModel]) -> None:
        super().__init__()
        self.limits = config.limits
        self.catalog = Catalog(models)
        self.fetcher = Fetcher(config.fetch, config.limits.request_bytes)
        self.decoders = Decoders(config.limits.decode_seconds)
        with loading():
            for model in models:
                model.spec.check()
                _ = model.prompter

    async def __call__(self, job: Job) -> Prepared:
        start, model = time.perf_counter(), self.catalog[job.model]
        if job.chat:
            pixels, frames = await self._images(job, job.chat)
            prepared = await asyncio.to_thread(prepare_chat, model, job, pixels, frames)
        else:
            decode = await self._decoder(job.images[0], "image", job.suspect)
            prepared = await self.decoders.run(lambda: prepare_tasks(model, job, *decode()))
        return replace(prepared, seconds=time.perf_counter() - start, retried=job.suspect)

    async def _images(self, job: Job, chat: Chat) -> tuple[list[Pixels], list[Frame]]:
        """A chat's, one by one, so that only one is held at its full size."""
        model, limit = self.catalog[job.model], self.limits.image_pixels
        if job.images and not model.spec.sees:
            raise ServeError(f"{job.model} takes only text. Leave the images out.")
        check_length(model, sum(map(len, chat.texts)))  # before any image is fetched
        pixels: list[Pixels] = []
        frames: list[Frame] = []

        def add(decode: Decode) -> None:
            image, frame = decode()
            pixels.append(model.prompter.chat_pixels(image, chat.image_options))
            frames.append(frame)

        for source in job.images:
            await self.decoders.run(add, await self._decoder(source, "image_url", job.suspect))
            if sum(held.data.size for held in pixels) > 3 * limit:
                raise over_limit("The images have too many pixels", "image_pixels", limit)
        return pixels, frames

    async def _decoder(self, source: Source, field: str, suspect: bool) -> Decode:
        """Fetch a file, and return what decodes it."""
        limit = self.limits.image_pixels
        if isinstance(source, Page):
            decode = partial(files.page, await source.document, source.index, limit)
        else:
            decode = partial(files.only_page, await self.fetcher.read(source, field), limit)
        if suspect:
            await self.decoders.trial(decode)
        return decode

    async def fetch(self, url: str, field: str) -> bytes:
        return await self.fetcher.read(url, field)

    async def count_pages(self, document: Any, suspect: bool) -> int:
        count = partial(files.page_count, document, 10 * self.limits.pages)
        if suspect:
            await self.decoders.trial(count)
        return await self.decoders.run(count)

    async def preview(self, page: Page, suspect: bool) -> dict[str, Any]:
        decode = await self._decoder(page, "document", suspect)

        def picture() -> dict[str, Any]:
            image, frame = decode()
            return {"url": images.data_url(images.jpeg(image, PREVIEW_SIDE)), **dict(frame.size)}

        return await self.decoders.run(picture)

    async def tokenize(self, name: str, text: str, add_special_tokens: bool) -> Tokens:
        check_length(model := self.catalog[name], len(text))
        ids = await asyncio.to_thread(model.prompter.encode, text, add_special_tokens)
        return _tokens(model, ids)

    async def tokenize_chat(self, job: Job) -> Tokens:
        assert job.chat
        model, (pixels, _) = self.catalog[job.model], await self._images(job, job.chat)
        return _tokens(model, (await asyncio.to_thread(chat_prompt, model, job.chat, pixels)).ids)

    async def detokenize(self, model: str, ids: Sequence[int]) -> str:
        spec = self.catalog[model].spec
        size = max(len(spec.vocabulary.pieces), spec.text_config.get("vocab_size", 0))
        if max(ids, default=0) >= size:
            raise ServeError(f"`tokens` has {max(ids)}, but {model}'s ids are 0 to {size - 1}.")
        return spec.vocabulary.decode(ids)

    async def check_health(self) -> None:
        self.decoders.check_health()


def _tokens(model: ServedModel, ids: Sequence[int]) -> Tokens:
    return ids, [readable(model.spec.vocabulary[id_]) for id_ in ids], model.prompter.context
