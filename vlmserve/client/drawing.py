"""Results drawn over their image."""

import io
import textwrap
import zlib
from collections.abc import Sequence
from pathlib import Path

import httpx
from PIL import Image, ImageColor, ImageDraw, ImageFont

from vlmserve.client.prediction import File, is_url
from vlmserve.processors.inputs import images
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import Region, Result, Size

COLOURS = ["#d7263d", "#1b6ca8", "#1a7f37", "#8a3ffc", "#b35900", "#007d79", "#c2185b", "#5f6b00"]
# The first that is installed. Pillow's own font has only Western letters.
FONTS = ["NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf", "arial.ttf"]


def draw(source: File, size: Size, results: Sequence[Result]) -> Image.Image:
    picture = _upright(source).resize((size.width, size.height))
    pen = ImageDraw.Draw(picture, "RGBA")
    unit = max(1, round(max(picture.size) / 500))
    font = _font(8 + 5 * unit)
    regions = [region for result in results for region in result.regions]

    def tag(text: str, corner: Sequence[float], colour: tuple[int, ...]) -> None:
        """Text on a patch that sits above the corner, and inside the image."""
        if text:
            _, top, width, bottom = pen.textbbox((0, 0), text, font)
            width, height = width + 6, bottom - top + 6
            x, y = max(0, min(corner[0], picture.width - width)), max(0, corner[1] - height)
            pen.rectangle((x, y, x + width, y + height), colour)
            pen.text((x + 3, y + 3 - top), text, "white", font)

    for region in regions:
        colour = _colour(region)
        for ring in region.polygons or ():
            pen.polygon(ring, (*colour, 70))
            pen.line([*ring, *ring[:2]], colour, unit + 1)
        if not region.polygons:
            pen.rectangle(region.box, outline=colour, width=unit + 1)
    for region in regions:  # after all outlines, so that none crosses a label
        label = textwrap.shorten(region.label, 60, placeholder="…")
        tag(label, region.box[:2], _colour(region))
    captions = [result.text for result in results if result.text and not result.regions]
    columns = max(10, int(picture.width / (0.56 * font.size)))
    text = textwrap.fill(" ".join(captions), columns, max_lines=6, placeholder="…")
    tag(text, (0, 0), (0, 0, 0, 190))
    return picture


def _upright(source: File) -> Image.Image:
    """As the server saw it, by the server's own code."""
    if isinstance(source, Image.Image):
        copy = source.copy()
        copy.getexif().update(source.getexif())
        return images.upright(copy, copy.width * copy.height)
    if is_url(source):
        try:
            source = httpx.get(str(source), follow_redirects=True).raise_for_status().content
        except httpx.HTTPError as error:
            raise ServeError(f"The image could not be fetched to draw on: {error}") from error
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    with images.opened(io.BytesIO(data)) as image:
        return images.upright(image, image.width * image.height)


def _font(size: int) -> ImageFont.FreeTypeFont:
    for name in FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)  # type: ignore[return-value]


def _colour(region: Region) -> tuple[int, ...]:
    return ImageColor.getrgb(COLOURS[zlib.crc32(region.label.encode()) % len(COLOURS)])
