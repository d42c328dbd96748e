"""granite-docling's spec, prompts and tasks."""

import math
from dataclasses import replace
from functools import cached_property

from PIL import Image

from vlmserve.processors.families.base import Family
from vlmserve.processors.families.footprint import Footprint, Tower, patch_work
from vlmserve.processors.families.prompter import TemplatePrompter
from vlmserve.processors.families.regions import FOUR_LOCATIONS, RegionTaskSet, write_locations
from vlmserve.processors.families.spec import Spec
from vlmserve.processors.inputs.images import shrink, to_pixels
from vlmserve.processors.messages import Completion, Frame, Parsed, Pixels, Task, TaskCall
from vlmserve.processors.pages import tables
from vlmserve.processors.pages.blocks import markdown_of, regions_of, scaled_box
from vlmserve.protocol.tasks import Box, Size

GRID = 500
CONVERT = "Convert this page to docling."


class DoclingSpec(Spec):
    model_type = "idefics3"
    overflows_float16 = True
    engine_args = {"hf_overrides": {"architectures": ["VlmserveIdefics3"]}}

    def matches(self) -> bool:
        # SmolVLM has the same architecture, and no DocTags.
        return super().matches() and self.tokenizer.token_to_id("<doctag>") is not None

    @cached_property
    def tile(self) -> int:
        return int(self.checkpoint.image_settings["max_image_size"]["longest_edge"])

    @cached_property
    def longest(self) -> int:
        return int(self.checkpoint.image_settings["size"]["longest_edge"])

    @property
    def tiles_across(self) -> int:
        return math.ceil(self.longest / self.tile)

    @property
    def tile_tokens(self) -> int:
        config = self.checkpoint.config
        return (self.tile // config["vision_config"]["patch_size"] // config["scale_factor"]) ** 2

    @cached_property
    def footprint(self) -> Footprint:
        config = self.checkpoint.config
        tokens = (self.tiles_across**2 + 1) * self.tile_tokens  # a square page's, and its overview
        work = tokens * config["scale_factor"] ** 2 * patch_work(config)
        tower = Tower(tokens, self.longest**2, work, at_once=1)
        return replace(super().footprint, tower=tower, usual_tokens=tokens + 1500)


class DoclingPrompter(TemplatePrompter):
    spec: DoclingSpec
    placeholder = image_token = "<image>"

    def pixels(self, image: Image.Image) -> Pixels:
        # The model was trained on pages resized twice: to the longest side, then to whole tiles.
        fitted = _fit(image.size, self.spec.longest, multiple=2)
        tiled = _fit(fitted, self.spec.tiles_across * self.spec.tile, multiple=self.spec.tile)
        if max(image.size) > self.spec.longest:
            image = shrink(image, fitted, Image.Resampling.LANCZOS)
        return to_pixels(image, plan=(*fitted, *tiled))

    def image_text(self, pixels: Pixels) -> str:
        slots, fence = self.image_token * self.spec.tile_tokens, "<fake_token_around_image>"
        columns, rows = (length // self.spec.tile for length in pixels.plan[2:])
        overview = f"{fence}<global-img>{slots}{fence}"
        if rows == columns == 1:
            return overview
        lines = (
            "".join(f"{fence}<row_{row + 1}_col_{column + 1}>{slots}" for column in range(columns))
            for row in range(rows)
        )
        return "\n".join(lines) + "\n\n" + overview


class DoclingTasks(RegionTaskSet):
    listed = (
        Task("layout", CONVERT, "page"),
        Task("ocr", CONVERT, "text"),
        Task("ocr_region", "OCR the text in a specific location: {}", "text", "region"),
        Task("table", "Convert table to OTSL.", "markdown"),
        Task("chart", "Convert chart to table.", "markdown"),
        Task("formula", "Convert formula to LaTeX.", "text"),
        Task("code", "Convert code to text.", "text"),
    )
    last_location = GRID

    def write_region(self, region: Box, size: Size) -> str:
        sides = (size.width, size.height) * 2
        return write_locations([round(at * GRID / n) for at, n in zip(region, sides, strict=True)])

    def parse(self, call: TaskCall, completion: Completion, frame: Frame) -> Parsed:
        # docling-core takes a second to import, and only Postprocess needs it.
        from vlmserve.processors.families.docling import doctags

        blocks, understood = doctags.read(completion.text, frame.size, completion.cut)
        if asked := FOUR_LOCATIONS.search(self.instruction(call, frame.size)):
            # After the region's own text, the model often goes on with the rest of the page.
            region = scaled_box(list(map(int, asked.groups())), (GRID, GRID), frame.size)
            blocks = [block for block in blocks if not block.box or _centred_in(region, block.box)]
        regions = regions_of(blocks)
        if call.task.output == "text":
            texts = (tables.plain_text(b.text) if b.label == "table" else b.text for b in blocks)
            return Parsed("\n".join(filter(None, texts)), understood=understood)
        if call.task.output == "page" and blocks and not regions:
            understood = False
        return Parsed(markdown_of(blocks), regions, blocks, understood)


DOCLING = Family("granite-docling", DoclingSpec, DoclingPrompter, DoclingTasks)


def _centred_in(region: Box, box: Box) -> bool:
    return all(region[n] <= (box[n] + box[n + 2]) / 2 <= region[n + 2] for n in (0, 1))


def _fit(size: tuple[int, int], longest: int, multiple: int) -> tuple[int, int]:
    """Scale the longer side to `longest`, and round the other up to a multiple."""
    width, height = size
    ratio = width / height  # the order of these operations decides the rounding
    other = int(longest / ratio if width >= height else longest * ratio)
    other = max(1, math.ceil(other / multiple) * multiple)
    return (longest, other) if width >= height else (other, longest)
