"""The work of Postprocess: tokens become text, regions and blocks, in pixels of the original."""

from dataclasses import replace

from PIL import Image

from vlmserve.processors.families.base import Model
from vlmserve.processors.inputs import images
from vlmserve.processors.messages import Completion, Frame, Generated, Job, Parsed
from vlmserve.processors.pages import confidence

QUICK_TOKENS = 1024


def parse(model: Model, job: Job, generated: Generated) -> list[Parsed]:
    return [_parsed(model, job, c, generated.frame) for c in generated.completions]


def is_quick(model: Model, job: Job, generated: Generated) -> bool:
    """Whether parsing takes less time than sending the work to another process."""
    tokens = sum(len(c.tokens) + 1 for c in generated.completions if c.call)
    return not tokens or (model.tasks.parses_quickly and tokens <= QUICK_TOKENS and not job.blocks)


def with_crops(parsed: Parsed, page: Image.Image) -> Parsed:
    blocks = [
        replace(b, crop=images.crop(page, b.box)) if b.label == "picture" and b.box else b
        for b in parsed.blocks
    ]
    return replace(parsed, blocks=blocks)


def _parsed(model: Model, job: Job, completion: Completion, frame: Frame | None) -> Parsed:
    if not (completion.call and frame):
        return Parsed()
    good = replace(completion, tokens=completion.tokens[: completion.good])
    parsed = model.tasks.parse(completion.call, good, frame)
    blocks = parsed.blocks if job.blocks else ()
    if blocks and "logprobs" in job.sampling:
        blocks = confidence.with_words(blocks, good.tokens, model.tasks.markup)
    return replace(parsed, blocks=blocks)
