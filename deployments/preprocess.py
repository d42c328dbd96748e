"""Preprocess: a Job's files and words become uint8 pixels and prompt ids."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from PIL import Image

from deployments.catalog import Catalog, Model
from deployments.config import AppConfig
from deployments.decoders import Decoders
from deployments.fetch import Fetcher
from deployments.stage import Stage, loading
from processors import documents, images, placeholders
from processors.decoding import readable
from processors.errors import ServeError, over_limit
from processors.families.base import Prompter, too_long
from processors.messages import Chat, Frame, Job, Page, Pixels, Prompt, Query, Source, Tokenized

Decode = Callable[[], tuple[Image.Image, Frame]]
Tokens = tuple[Sequence[int], list[str], int]  # ids, their texts, and the context's length
PREVIEW_SIDE = 1600
LONGEST_TOKEN = 128  # characters; text of more than this many per position cannot fit


class Preprocess(Stage):
    def __init__(self, config: AppConfig, models: Sequence[Model]) -> None:
        super().__init__()
        self.limits = config.limits
        self.catalog = Catalog(models)
        self.fetcher = Fetcher(config.fetch, config.limits.request_bytes)
        self.decoders = Decoders(config.limits.decode_seconds)
        with loading():
            self.prompters = {model.name: _prompter(model) for model in models}

    async def __call__(self, job: Job) -> Prompt:
        start = time.perf_counter()
        prompt = await (self._chat(job, job.chat) if job.chat else self._tasks(job))
        return replace(prompt, seconds=time.perf_counter() - start, retried=job.suspect)

    async def _tasks(self, job: Job) -> Prompt:
        family, prompter = self.catalog[job.model].family, self.prompters[job.model]
        decode = await self._decoder(job.images[0], "image", job.suspect)

        def prompt() -> Prompt:
            image, frame = decode()
            blank = any(ask.task.reads_page for ask in job.asks) and images.is_blank(image)
            pixels, queries = family.preprocess(image), []
            for ask in job.asks:
                if blank and ask.task.reads_page:  # a model would invent text
                    queries.append(Query(ask, None, {}))
                    continue
                chat = Chat.about_image(family.instruction(ask, frame.size))
                tokenized = prompter.build_prompt(chat, [pixels])
                sampling = family.sampling_for(tokenized, prompter, job.sampling)
                queries.append(Query(ask, tokenized, sampling))
            return Prompt(replace(frame, plan=pixels.plan), tuple(queries))

        return await self.decoders.run(prompt)

    async def _chat(self, job: Job, chat: Chat) -> Prompt:
        family, prompter = self.catalog[job.model].family, self.prompters[job.model]
        if family.needs_image and not job.images:
            raise ServeError(f"{job.model} needs an image. Add an `image_url` part.")
        settled = placeholders.settle(chat, prompter.placeholders)
        tokenized, frames = await self._tokenized(job, chat)
        frame = frames[0] if len(frames) == 1 else None
        ask = family.recognise(settled.last_text) if frame else None
        sampling = family.sampling_for(tokenized, prompter, job.sampling)
        return Prompt(frame, (Query(ask, tokenized, sampling),))

    async def _tokenized(self, job: Job, chat: Chat) -> tuple[Tokenized, list[Frame]]:
        family, prompter = self.catalog[job.model].family, self.prompters[job.model]
        if job.images and not family.sees:
            raise ServeError(f"{job.model} takes only text. Leave the images out.")
        _check_length(sum(map(len, chat.texts)), prompter)
        pixels: list[Pixels] = []
        frames: list[Frame] = []

        def prepare(decode: Decode) -> None:
            image, frame = decode()
            pixels.append(family.preprocess_for_chat(image, chat.image_options))
            frames.append(replace(frame, plan=pixels[-1].plan))

        limit = self.limits.image_pixels
        for source in job.images:
            await self.decoders.run(prepare, await self._decoder(source, "image_url", job.suspect))
            if sum(held.data.size for held in pixels) > 3 * limit:
                raise over_limit("The images have too many pixels", "image_pixels", limit)
        if pixels and not prompter.takes_typed_placeholders:
            chat = placeholders.settle(chat, prompter.placeholders)
        return await asyncio.to_thread(prompter.build_prompt, chat, pixels), frames

    async def _decoder(self, source: Source, field: str, suspect: bool) -> Decode:
        """Fetch a file, and return what decodes it."""
        limit = self.limits.image_pixels
        if isinstance(source, Page):
            decode = partial(documents.page, await source.document, source.index, limit)
        else:
            decode = partial(documents.only_page, await self.fetcher.read(source, field), limit)
        if suspect:
            await self.decoders.trial(decode)
        return decode

    async def fetch(self, url: str, field: str) -> bytes:
        return await self.fetcher.read(url, field)

    async def count_pages(self, document: Any, suspect: bool) -> int:
        count = partial(documents.page_count, document, 10 * self.limits.pages)
        if suspect:
            await self.decoders.trial(count)
        return await self.decoders.run(count)

    async def preview(self, page: Page, suspect: bool) -> dict[str, Any]:
        decode = await self._decoder(page, "document", suspect)

        def picture() -> dict[str, Any]:
            image, frame = decode()
            return {"url": images.data_url(images.jpeg(image, PREVIEW_SIDE)), **dict(frame.size)}

        return await self.decoders.run(picture)

    async def tokenize(self, model: str, text: str, add_special_tokens: bool) -> Tokens:
        prompter = self.prompters[model]
        _check_length(len(text), prompter)
        return self._tokens(
            model, await asyncio.to_thread(prompter.encode, text, add_special_tokens)
        )

    async def tokenize_chat(self, job: Job) -> Tokens:
        assert job.chat
        tokenized, _ = await self._tokenized(job, job.chat)
        return self._tokens(job.model, tokenized.ids)

    def _tokens(self, model: str, ids: Sequence[int]) -> Tokens:
        vocabulary = self.catalog[model].family.vocabulary
        return ids, [readable(vocabulary[id_]) for id_ in ids], self.prompters[model].context

    async def detokenize(self, model: str, ids: Sequence[int]) -> str:
        family = self.catalog[model].family
        size = max(len(family.vocabulary.pieces), family.text_config.get("vocab_size", 0))
        if max(ids, default=0) >= size:
            raise ServeError(f"`tokens` has {max(ids)}, but {model}'s ids are 0 to {size - 1}.")
        return family.vocabulary.decode(ids)

    async def check_health(self) -> None:
        self.decoders.check_health()


def _prompter(model: Model) -> Prompter:
    model.family.check()
    if not model.family.rendered_by_vllm:
        return model.family
    os.environ["VLLM_TARGET_DEVICE"] = "cpu"  # this node may have no GPU, and needs none
    from deployments.renderer import Renderer

    return Renderer(model)


def _check_length(characters: int, prompter: Prompter) -> None:
    if characters > LONGEST_TOKEN * prompter.context:
        raise too_long(f"over {characters // LONGEST_TOKEN}", prompter.context)
