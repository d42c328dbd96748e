"""Florence-2's spec, prompts and tasks."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from PIL import Image
from tokenizers import Tokenizer

from vlmserve.processors.families.base import Family
from vlmserve.processors.families.florence import locations
from vlmserve.processors.families.florence.tasks import FREE_TEXT, TASKS
from vlmserve.processors.families.footprint import Footprint, Tower
from vlmserve.processors.families.prompter import Prompter, too_long
from vlmserve.processors.families.regions import RegionTaskSet, write_locations
from vlmserve.processors.families.spec import Spec
from vlmserve.processors.inputs.images import to_pixels
from vlmserve.processors.messages import (
    Block,
    Chat,
    Completion,
    Frame,
    Parsed,
    Pixels,
    Prompt,
    TaskCall,
    text_of,
)
from vlmserve.processors.pages import markdown
from vlmserve.protocol.errors import ServeError, closest, quote
from vlmserve.protocol.tasks import Box, Size

TASK_TOKEN = re.compile(r"<[^<>]+>")

ENCODER_POSITIONS = 1024  # what it was trained with, though some configs have more
# transformers' own, for configs that leave them out.
DEFAULT_SIZES: dict[str, Any] = {"d_model": 1024, "encoder_layers": 12, "decoder_layers": 12}
DEFAULT_SIZES |= {"vocab_size": 51289, "embed_dim": (128, 256, 512, 1024), "depths": (1, 1, 9, 1)}
IMAGES_AT_ONCE = 16  # fill the largest card; more would only take memory
DECODER_START = (2, 0)  # </s><s>: without the <s>, answers come out empty or clipped


class FlorenceSpec(Spec):
    model_type = "florence2"
    needs_image = True
    stop_ids = (2,)  # Microsoft's tokenizer names no end token
    # Some prompts prefer one more <s> for ever. A penalty would stop that, and corrupt OCR.
    default_sampling = {"temperature": 0, "bad_words": ["<s><s><s>"], "logprobs": 0}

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


class FlorencePrompter(Prompter):
    spec: FlorenceSpec

    def pixels(self, image: Image.Image) -> Pixels:
        return to_pixels(image.resize(self.spec.image_size, Image.Resampling.BICUBIC))

    def build(self, chat: Chat, images: Sequence[Pixels]) -> Prompt:
        if [message["role"] for message in chat.messages] != ["user"] or len(images) > 1:
            raise ServeError("Florence-2 takes one user message, with one image and a task.")
        if chat.template_options:
            raise ServeError("Florence-2 has no template. Leave `chat_template_kwargs` out.")
        instruction = chat.last_text
        if instruction.startswith(tuple(task.token or "" for task in TASKS)):
            call = FlorenceTasks(self.spec).call(instruction)
            instruction = call.task.prompt.replace("{}", call.text)
        text = self.encode(instruction)
        if not images:
            return Prompt([0, *text, 2], decoder_ids=DECODER_START)
        # The image's positions have no token of their own; the encoder never reads these ids.
        ids = [0] * self.spec.image_positions + [0, *text, 2]
        if len(ids) > self.spec.encoder_positions:
            raise too_long(len(ids), self.spec.encoder_positions)
        place = range(self.spec.image_positions)
        return Prompt(ids, ((images[0], place),), decoder_ids=DECODER_START)


class FlorenceTasks(RegionTaskSet):
    listed = (*TASKS, FREE_TEXT)
    parses_quickly = True
    last_location = locations.BINS - 1

    def improvise(self, name: str, text: str) -> TaskCall | None:
        if token := TASK_TOKEN.match(name):
            if meant := closest(token[0], (task.token or "" for task in TASKS), cutoff=0.85):
                raise ServeError(
                    f"Unknown task {quote(token[0])}. Did you mean {meant!r}? If it is a "
                    "fine-tune's own token, send it as the `text` of the task 'prompt'.",
                    code="unknown_task",
                )
            return TaskCall(FREE_TEXT, name, name + text)
        # A lone word is a mistyped task name far more often than it is a prompt.
        return TaskCall(FREE_TEXT, name, f"{name} {text}".strip()) if " " in name else None

    def recognise(self, text: str) -> TaskCall | None:
        if not text:
            raise ServeError("Florence-2 needs a task beside the image, such as <CAPTION>.")
        if TASK_TOKEN.match(text):
            return self.call(text)
        return self.known_prompt(text) or TaskCall(FREE_TEXT, FREE_TEXT.name)

    def write_region(self, region: Box, size: Size) -> str:
        sides = (size.width, size.height) * 2
        bins = (int(at * locations.BINS / side) for at, side in zip(region, sides, strict=True))
        return write_locations([min(n, locations.BINS - 1) for n in bins])

    def parse(self, call: TaskCall, completion: Completion, frame: Frame) -> Parsed:
        output, size = call.task.output, frame.size
        runs = locations.split(completion.tokens, cut=completion.cut)
        if output == "quads":
            lines = locations.quads(runs, size)
            blocks = [Block("text", r.box, r.label, markdown.from_plain(r.label)) for r in lines]
            return Parsed("\n".join(line.label for line in lines), lines, blocks)
        regions = locations.shapes(runs, size, masks=output == "masks")
        if output in ("masks", "proposals"):  # any text here is stray
            return Parsed(None, [region.model_copy(update={"label": ""}) for region in regions])
        if output != "text":
            return Parsed(None, regions)
        words = (text_of(run.words).strip() for run in runs)
        return Parsed(" ".join(filter(None, words)), regions)


FLORENCE = Family("Florence-2", FlorenceSpec, FlorencePrompter, FlorenceTasks)
