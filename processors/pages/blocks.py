"""A page's blocks, in the terms that all layout models share."""

from collections.abc import Iterable, Sequence

from vlmserve.processors.messages import Block
from vlmserve.protocol.tasks import Box, Region, Size

PICTURE = "<!-- picture -->"


def scaled_box(corners: Sequence[float], frame: tuple[float, float], size: Size) -> Box:
    """Corners in a model's frame, as an ordered box inside the original image."""
    x1, x2 = sorted(round(min(max(x / frame[0], 0), 1) * size.width, 2) for x in corners[0::2])
    y1, y2 = sorted(round(min(max(y / frame[1], 0), 1) * size.height, 2) for y in corners[1::2])
    return x1, y1, x2, y2


def regions_of(blocks: Iterable[Block]) -> list[Region]:
    return [Region(label=b.label, box=b.box, text=b.text) for b in blocks if b.box]


def markdown_of(blocks: Iterable[Block]) -> str:
    parts, in_list = [], False
    for block in blocks:
        if block.markdown:
            listed = block.label == "list_item"
            parts += ["\n" if listed and in_list else "\n\n", block.markdown]
            in_list = listed
    return "".join(parts[1:])
