"""dots.ocr's spec, prompts and tasks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from importlib import resources

from PIL import Image

from vlmserve.processors.families.base import Family
from vlmserve.processors.families.dots import layout_json
from vlmserve.processors.families.footprint import Footprint, Tower, patch_work
from vlmserve.processors.families.prompter import TemplatePrompter
from vlmserve.processors.families.regions import RegionTaskSet
from vlmserve.processors.families.spec import Spec
from vlmserve.processors.inputs.images import shrink, to_pixels
from vlmserve.processors.messages import Completion, Frame, Parsed, Pixels, Task, TaskCall
from vlmserve.processors.pages.blocks import markdown_of, regions_of
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import Box, Size

# The prompts are the model's inputs, exactly as it was trained on them.
CATEGORIES = (
    "['Caption', 'Footnote', 'Formula', 'List-item', 'Page-footer', 'Page-header', 'Picture', "
    "'Section-header', 'Table', 'Text', 'Title']"
)
LAYOUT = (
    "Please output the layout information from the PDF image, including each layout element's "
    "bbox, its category, and the corresponding text content within the bbox.\n\n"
    "1. Bbox format: [x1, y1, x2, y2]\n\n"
    f"2. Layout Categories: The possible categories are {CATEGORIES}.\n\n"
    "3. Text Extraction & Formatting Rules:\n"
    "    - Picture: For the 'Picture' category, the text field should be omitted.\n"
    "    - Formula: Format its text as LaTeX.\n"
    "    - Table: Format its text as HTML.\n"
    "    - All Others (Text, Title, etc.): Format their text as Markdown.\n\n"
    "4. Constraints:\n"
    "    - The output text must be the original text from the image, with no translation.\n"
    "    - All layout elements must be sorted according to human reading order.\n\n"
    "5. Final Output: The entire output must be a single JSON object.\n"
)
LAYOUT_ONLY = (
    "Please output the layout information from this PDF image, including each layout's bbox and "
    "its category. The bbox should be in the format [x1, y1, x2, y2]. The layout categories for "
    f"the PDF document include {CATEGORIES}. Do not output the corresponding text. The layout "
    "result should be in JSON format."
)
REGION = (
    "Extract text from the given bounding box on the image (format: [x1, y1, x2, y2]).\n"
    "Bounding Box:\n{}"
)

UNIT = 28  # pixels to the side of one image token
MIN_PIXELS, MAX_PIXELS = 3136, 11_289_600  # the model's range, which its own client assumes
BUDGET = 5_000_000  # admits A4, Letter and Legal at 200 dpi


class DotsSpec(Spec):
    model_type = "dots_ocr"
    stop_ids = (151643, 151673)

    @property
    def budget(self) -> int:
        return min(self.setup.max_pixels or BUDGET, MAX_PIXELS)

    @cached_property
    def engine_args(self) -> Mapping[str, object]:  # type: ignore[override]
        return {"hf_overrides": {"architectures": ["VlmserveDotsOCR"], "max_pixels": self.budget}}

    @cached_property
    def footprint(self) -> Footprint:
        tokens = self.budget // UNIT**2
        tower = Tower(tokens, self.budget, 4 * tokens * patch_work(self.checkpoint.config), 1)
        usual = min(tokens, 5000) + 2000  # a page at 200 dpi, and its reading
        return replace(super().footprint, tower=tower, usual_tokens=usual)


class DotsPrompter(TemplatePrompter):
    spec: DotsSpec
    placeholder = "<|img|><|imgpad|><|endofimg|>"
    image_token = "<|imgpad|>"
    placeholders = r"<\|img\|>(?:<\|imgpad\|>)+<\|endofimg\|>|<\|imgpad\|>"

    @cached_property
    def template(self) -> str:
        return resources.files("vlmserve").joinpath("templates/dots-ocr.jinja").read_text("utf-8")

    def pixels(self, image: Image.Image) -> Pixels:
        return _pixels(image, resized(image.size, MIN_PIXELS, self.spec.budget))

    def chat_pixels(self, image: Image.Image, options: Mapping[str, int]) -> Pixels:
        # A chat client maps the raw boxes back itself, so it must get the size that it assumes.
        least, most = options.get("min_pixels", MIN_PIXELS), options.get("max_pixels", MAX_PIXELS)
        size, budget = resized(image.size, least, most), self.spec.budget
        if math.prod(size) > budget:
            raise ServeError(
                f"The image would be read at {size[0]} x {size[1]} pixels, over this server's "
                f"budget of {budget:,}, and shrinking it unasked would shift your boxes. Send "
                f"a smaller image, or mm_processor_kwargs.max_pixels of {budget} or less, or "
                "use /v1/tasks, or raise the model's `max_pixels` in the config."
            )
        return _pixels(image, size)

    def image_text(self, pixels: Pixels) -> str:
        return f"<|img|>{self.image_token * (math.prod(pixels.plan) // UNIT**2)}<|endofimg|>"


class DotsTasks(RegionTaskSet):
    spec: DotsSpec
    listed = (
        Task("layout", LAYOUT, "page"),
        Task("layout_only", LAYOUT_ONLY, "boxes"),
        Task("ocr", "Extract the text content from this image.", "text"),
        Task("ocr_region", REGION, "text", "region"),
    )
    coordinates = rb'"bbox":\s*\[[\d,.\s]*\]'
    markup = coordinates + rb'|"category":\s*"[^"]*"|"text":|</?t(?:able|head|body|r|d|h)\b[^>]*>'

    def write_region(self, region: Box, size: Size) -> str:
        width, height = resized((size.width, size.height), MIN_PIXELS, self.spec.budget)
        scales = (width / size.width, height / size.height) * 2
        return str([int(at * scale) for at, scale in zip(region, scales, strict=True)])

    def parse(self, call: TaskCall, completion: Completion, frame: Frame) -> Parsed:
        if call.task.output == "text":
            return super().parse(call, completion, frame)
        width, height = frame.plan
        text, cut = completion.text, completion.cut
        blocks, understood = layout_json.read(text, (width, height), frame.size, cut)
        regions = regions_of(blocks)
        if call.task.output == "boxes":
            bare = [region.model_copy(update={"text": None}) for region in regions]
            return Parsed(None, bare, understood=understood)
        return Parsed(markdown_of(blocks), regions, blocks, understood)


DOTS = Family("dots.ocr", DotsSpec, DotsPrompter, DotsTasks)


def resized(size: tuple[int, int], least: int, most: int) -> tuple[int, int]:
    """The nearest size in whole tokens whose area lies between `least` and `most`.

    Qwen's rule. transformers' own `smart_resize` imports torch, and refuses long strips.
    """

    def in_units(scaled: Callable[[int], float], whole: Callable[[float], int]) -> tuple[int, int]:
        width, height = (max(1, whole(scaled(side) / UNIT)) * UNIT for side in size)
        return width, height

    fitted, area = in_units(float, round), math.prod(size)
    if math.prod(fitted) < least:
        fitted = in_units(lambda side: side * math.sqrt(least / area), math.ceil)
    if math.prod(fitted) > most:
        fitted = in_units(lambda side: side / math.sqrt(area / most), math.floor)
    # A strip that is already one token thin can only get shorter.
    longest = max(1, most // UNIT**2) * UNIT
    return min(fitted[0], longest), min(fitted[1], longest)


def _pixels(image: Image.Image, size: tuple[int, int]) -> Pixels:
    if math.prod(size) < math.prod(image.size):
        image = shrink(image, size, Image.Resampling.BICUBIC)
    return to_pixels(image, plan=size)
