"""Florence-2: its tasks, tokens and prompts."""

import re
from functools import cached_property
from typing import Any

from PIL import Image
from tokenizers import Tokenizer

from processors import locations
from processors.decoding import text_of
from processors.errors import ServeError, closest, quote
from processors.families.base import Family, Reading, Setup, too_long, write_locations
from processors.images import to_pixels
from processors.messages import Answer, Ask, Pixels, Task, Tokenized
from processors.results import Box, Region, Result, Size

# fmt: off
TASKS = (
    Task("caption", "What does the image describe?", "text", None, "<CAPTION>"),
    Task("detailed_caption", "Describe in detail what is shown in the image.",
         "text", None, "<DETAILED_CAPTION>"),
    Task("more_detailed_caption", "Describe with a paragraph what is shown in the image.",
         "text", None, "<MORE_DETAILED_CAPTION>"),
    Task("ocr", "What is the text in the image?", "text", None, "<OCR>"),
    Task("ocr_lines", "What is the text in the image, with regions?",
         "quads", None, "<OCR_WITH_REGION>"),
    Task("detect", "Locate the objects with category name in the image.", "boxes", None, "<OD>"),
    Task("dense_caption", "Locate the objects in the image, with their descriptions.",
         "boxes", None, "<DENSE_REGION_CAPTION>"),
    Task("propose", "Locate the region proposals in the image.",
         "proposals", None, "<REGION_PROPOSAL>"),
    Task("ground", "Locate the phrases in the caption: {}",
         "boxes", "text", "<CAPTION_TO_PHRASE_GROUNDING>"),
    Task("find", "Locate {} in the image.", "shapes", "text", "<OPEN_VOCABULARY_DETECTION>"),
    Task("segment", "Locate {} in the image with mask",
         "masks", "text", "<REFERRING_EXPRESSION_SEGMENTATION>"),
    Task("segment_region", "What is the polygon mask of region {}",
         "masks", "region", "<REGION_TO_SEGMENTATION>"),
    Task("classify_region", "What is the region {}?", "text", "region", "<REGION_TO_CATEGORY>"),
    Task("describe_region", "What does the region {} describe?",
         "text", "region", "<REGION_TO_DESCRIPTION>"),
    Task("ocr_region", "What text is in the region {}?", "text", "region", "<REGION_TO_OCR>"),
)
# fmt: on
FREE_TEXT = Task("prompt", "{}", "text", "text")
TASK_TOKEN = re.compile(r"<[^<>]+>")

ENCODER_POSITIONS = 1024  # what it was trained with, though some configs have more
DECODER_START = (2, 0)  # </s><s>: without the <s>, answers come out empty or clipped


class Florence(Family):
    name = "Florence-2"
    tasks = (*TASKS, FREE_TEXT)
    # Some prompts prefer one more <s> for ever. A penalty would stop that, and corrupt OCR.
    sampling = {"temperature": 0, "bad_words": ["<s><s><s>"], "logprobs": 0}
    last_location = locations.BINS - 1

    @classmethod
    def matches(cls, setup: Setup) -> bool:
        return setup.checkpoint.config.get("model_type") == "florence2"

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

    def improvise(self, name: str, text: str) -> Ask | None:
        if token := TASK_TOKEN.match(name):
            if meant := closest(token[0], (task.token or "" for task in TASKS), cutoff=0.85):
                raise ServeError(
                    f"Unknown task {quote(token[0])}. Did you mean {meant!r}? If it is a "
                    "fine-tune's own token, send it as the `text` of the task 'prompt'."
                )
            return Ask(FREE_TEXT, name, name + text)
        # A lone word is a mistyped task name far more often than it is a prompt.
        return Ask(FREE_TEXT, name, f"{name} {text}".strip()) if " " in name else None

    def preprocess(self, image: Image.Image) -> Pixels:
        return to_pixels(image.resize(self.image_size, Image.Resampling.BICUBIC))

    def write_region(self, region: Box, size: Size) -> str:
        sides = (size.width, size.height) * 2
        bins = (int(at * locations.BINS / side) for at, side in zip(region, sides, strict=True))
        return write_locations([min(n, locations.BINS - 1) for n in bins])

    def build_prompt(self, instruction: str, pixels: Pixels) -> Tokenized:
        text = self.tokenizer.encode(instruction, add_special_tokens=False).ids
        # The image's positions have no token of their own; the encoder never reads these ids.
        ids = [0] * self.image_positions + [0, *text, 2]
        if len(ids) > self.encoder_positions:
            raise too_long(len(ids), self.encoder_positions)
        return Tokenized(ids, ((pixels, range(self.image_positions)),), decoder_ids=DECODER_START)

    def postprocess(self, answer: Answer, size: Size) -> Reading:
        output = answer.ask.task.output
        runs = locations.split(answer.tokens, cut=answer.finish_reason != "stop")
        if output == "quads":
            lines = locations.quads(runs, size)
            return Reading("\n".join(line.label for line in lines), lines)
        regions = locations.shapes(runs, size, masks=output == "masks")
        if output in ("masks", "proposals"):  # any text here is stray
            return Reading(None, [region.model_copy(update={"label": ""}) for region in regions])
        if output != "text":
            return Reading(None, regions)
        words = (text_of(run.words).strip() for run in runs)
        return Reading(" ".join(filter(None, words)), regions)


def microsoft_key(ask: Ask) -> str:
    return ask.task.token or ask.name


def microsoft_value(ask: Ask, result: Result) -> str | dict[str, Any]:
    """A result in the shape that Microsoft's processor gives it."""
    boxes = [region for region in result.regions if not region.polygons]
    masks = [region for region in result.regions if region.polygons]

    def labels(regions: list[Region]) -> list[str]:
        return [region.label for region in regions]

    bboxes = [region.box for region in boxes]
    polygons = [region.polygons or [] for region in masks]
    match ask.task.output:
        case "boxes" | "proposals":
            return {"bboxes": bboxes, "labels": labels(boxes)}
        case "quads":
            return {"quad_boxes": [rings[0] for rings in polygons], "labels": labels(masks)}
        case "masks":
            return {"polygons": polygons, "labels": labels(masks)}
        case "shapes":
            return {
                "bboxes": bboxes,
                "bboxes_labels": labels(boxes),
                "polygons": polygons,
                "polygons_labels": labels(masks),
            }
    return result.raw.strip()
