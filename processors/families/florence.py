"""Florence-2: its tasks, tokens and prompts."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from PIL import Image
from tokenizers import Tokenizer

from processors import locations, markdown
from processors.decoding import text_of
from processors.errors import ServeError, closest, quote
from processors.families.base import Family, Reading, Setup, too_long, write_locations
from processors.florence_tasks import FREE_TEXT, TASKS
from processors.footprint import Footprint, Tower
from processors.images import to_pixels
from processors.layout import Block
from processors.messages import Answer, Ask, Chat, Frame, Pixels, Sampling, Tokenized
from processors.results import Box, Size

TASK_TOKEN = re.compile(r"<[^<>]+>")

ENCODER_POSITIONS = 1024  # what it was trained with, though some configs have more
# transformers' own, for configs that leave them out.
DEFAULT_SIZES: dict[str, Any] = {"d_model": 1024, "encoder_layers": 12, "decoder_layers": 12}
DEFAULT_SIZES |= {"vocab_size": 51289, "embed_dim": (128, 256, 512, 1024), "depths": (1, 1, 9, 1)}
IMAGES_AT_ONCE = 16  # fill the largest card; more would only take memory
DECODER_START = (2, 0)  # </s><s>: without the <s>, answers come out empty or clipped


class Florence(Family):
    name = "Florence-2"
    tasks = (*TASKS, FREE_TEXT)
    needs_image = True
    stop_ids = (2,)  # Microsoft's tokenizer names no end token
    last_location = locations.BINS - 1

    @classmethod
    def matches(cls, setup: Setup) -> bool:
        return setup.checkpoint.config.get("model_type") == "florence2"

    @property
    def default_sampling(self) -> Sampling:
        # Some prompts prefer one more <s> for ever. A penalty would stop that, and corrupt OCR.
        return {"temperature": 0, "bad_words": ["<s><s><s>"], "logprobs": 0}

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = self.setup.tokenizer.tokenizer()
        # Microsoft's files hold only BART's tokens. Those already present are left alone.
        tokenizer.add_special_tokens(list(locations.ADDED_TOKENS))
        return tokenizer

    @cached_property
    def image_settings(self) -> dict[str, Any]:
        return {
            "size": {"width": 768, "height": 768},
            "image_mean": [0.485, 0.456, 0.406],
            "image_std": [0.229, 0.224, 0.225],
        } | self.checkpoint.image_settings

    @property
    def image_size(self) -> tuple[int, int]:
        return self.image_settings["size"]["width"], self.image_settings["size"]["height"]

    @property
    def image_positions(self) -> int:
        """One for each 32 x 32 pixels, and one for their mean."""
        width, height = self.image_size
        return 1 + -(-width // 32) * -(-height // 32)

    @property
    def encoder_positions(self) -> int:
        return min(ENCODER_POSITIONS, self.text_config["max_position_embeddings"])

    @cached_property
    def text_config(self) -> dict[str, Any]:
        return DEFAULT_SIZES | super().text_config | {"is_encoder_decoder": True}

    @cached_property
    def footprint(self) -> Footprint:
        text = self.text_config
        vision = DEFAULT_SIZES | self.checkpoint.config.get("vision_config", {})
        width, layers, words = text["d_model"], text["decoder_layers"], text["vocab_size"]
        widths, pixels = vision.get("dim_embed") or vision["embed_dim"], math.prod(self.image_size)
        davit = sum(26 * n * w**2 for n, w in zip(vision["depths"], widths, strict=True))
        bart = (12 * text["encoder_layers"] + 16 * layers) * width**2 + 2 * words * width
        # The first stage holds the most: a dozen of its states for each 4 x 4 pixels.
        work = 12 * widths[0] * pixels // 16
        return Footprint(
            weights=davit + bart,
            cache=2 * layers * width,
            work=8 * width,
            vocabulary=words,
            usual_tokens=self.image_positions + 150,
            longest_tokens=self.context + max(self.context, 2048),  # vLLM wants room for a step too
            tower=Tower(self.encoder_positions, pixels, work, IMAGES_AT_ONCE),
        )

    def improvise(self, name: str, text: str) -> Ask | None:
        if token := TASK_TOKEN.match(name):
            if meant := closest(token[0], (task.token or "" for task in TASKS), cutoff=0.85):
                raise ServeError(
                    f"Unknown task {quote(token[0])}. Did you mean {meant!r}? If it is a "
                    "fine-tune's own token, send it as the `text` of the task 'prompt'.",
                    code="unknown_task",
                )
            return Ask(FREE_TEXT, name, name + text)
        # A lone word is a mistyped task name far more often than it is a prompt.
        return Ask(FREE_TEXT, name, f"{name} {text}".strip()) if " " in name else None

    def recognise(self, text: str) -> Ask | None:
        if not text:
            raise ServeError(f"{self.name} needs a task beside the image, such as <CAPTION>.")
        if TASK_TOKEN.match(text):
            return self.ask(text)
        return self.known_prompt(text) or Ask(FREE_TEXT, FREE_TEXT.name)

    def preprocess(self, image: Image.Image) -> Pixels:
        return to_pixels(image.resize(self.image_size, Image.Resampling.BICUBIC))

    def write_region(self, region: Box, size: Size) -> str:
        sides = (size.width, size.height) * 2
        bins = (int(at * locations.BINS / side) for at, side in zip(region, sides, strict=True))
        return write_locations([min(n, locations.BINS - 1) for n in bins])

    def build_prompt(self, chat: Chat, images: Sequence[Pixels]) -> Tokenized:
        if [message["role"] for message in chat.messages] != ["user"] or len(images) > 1:
            raise ServeError(f"{self.name} takes one user message, with one image and a task.")
        if chat.template_options:
            raise ServeError(f"{self.name} has no template. Leave `chat_template_kwargs` out.")
        instruction = chat.last_text
        if instruction.startswith(tuple(task.token or "" for task in TASKS)):
            ask = self.ask(instruction)
            instruction = ask.task.prompt.replace("{}", ask.text)
        text = self.encode(instruction, add_special_tokens=False)
        if not images:
            return Tokenized([0, *text, 2], decoder_ids=DECODER_START)
        # The image's positions have no token of their own; the encoder never reads these ids.
        ids = [0] * self.image_positions + [0, *text, 2]
        if len(ids) > self.encoder_positions:
            raise too_long(len(ids), self.encoder_positions)
        return Tokenized(
            ids, ((images[0], range(self.image_positions)),), decoder_ids=DECODER_START
        )

    def postprocess(self, ask: Ask, answer: Answer, frame: Frame) -> Reading:
        output, size = ask.task.output, frame.size
        runs = locations.split(answer.tokens, cut=answer.cut)
        if output == "quads":
            lines = locations.quads(runs, size)
            blocks = [Block("text", r.box, r.label, markdown.from_plain(r.label)) for r in lines]
            return Reading("\n".join(line.label for line in lines), lines, blocks)
        regions = locations.shapes(runs, size, masks=output == "masks")
        if output in ("masks", "proposals"):  # any text here is stray
            return Reading(None, [region.model_copy(update={"label": ""}) for region in regions])
        if output != "text":
            return Reading(None, regions)
        words = (text_of(run.words).strip() for run in runs)
        return Reading(" ".join(filter(None, words)), regions)
