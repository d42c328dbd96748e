"""A file's pages, one at a time: a PDF, a TIFF, or any single image."""

import io
import math
from collections.abc import Iterator
from itertools import count, islice

from PIL import ExifTags, Image
from typing_extensions import Buffer

from vlmserve.processors.inputs import images, pdf
from vlmserve.processors.messages import Frame
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import Size

Image.MAX_IMAGE_PIXELS = None  # `page` applies the configured limit instead


class _View(io.RawIOBase):
    """A file over shared memory. BytesIO would copy the whole document for every page."""

    def __init__(self, data: Buffer) -> None:
        self.data, self.at = memoryview(data), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.at = max(0, (0, self.at, len(self.data))[whence] + offset)
        return self.at

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer).cast("B")
        chunk = self.data[self.at : self.at + len(target)]
        target[: len(chunk)] = chunk
        self.at += len(chunk)
        return len(chunk)

    def getvalue(self) -> memoryview:
        """Pillow hands this to libtiff, and without it reads the whole file."""
        return self.data


def page_count(data: Buffer, most: int) -> int:
    """The number of pages. A TIFF's are counted only up to one more than `most`."""
    if _is_pdf(data):
        return pdf.page_count(_View(data))
    with images.opened(_View(data)) as image:
        return sum(1 for _ in islice(_frames(image), most + 1))


def only_page(data: Buffer, max_pixels: int) -> tuple[Image.Image, Frame]:
    may_have_pages = _is_pdf(data) or bytes(memoryview(data)[:2]) in (b"II", b"MM")
    if may_have_pages and page_count(data, 1) > 1:
        raise ServeError("The file has several pages. Send it to /v1/ocr, or one page at a time.")
    return page(data, 0, max_pixels)


def page(data: Buffer, index: int, max_pixels: int) -> tuple[Image.Image, Frame]:
    if _is_pdf(data):
        return pdf.render(_View(data), index, max_pixels)
    with images.opened(_View(data)) as opened:
        next(islice(_frames(opened), index, None))
        across, down = (float(n) for n in opened.info.get("dpi", (0, 0)))
        image = images.upright(opened, max_pixels)
    known = 1 < across < math.inf and 1 < down < math.inf  # 0 and 1 mean unknown
    if known and opened.format == "TIFF" and 1.5 < across / down < 2.5:  # a fax's tall pixels
        image = image.resize((image.width, round(image.height * across / down)))
    size = Size(width=image.width, height=image.height)
    return image, Frame(size, round(across) if known else None)


def _is_pdf(data: Buffer) -> bool:
    # Readers allow a little text before the mark. Every image format has a NUL before any text.
    before, mark, _ = bytes(memoryview(data)[:1024]).partition(b"%PDF-")
    return bool(mark) and b"\0" not in before


def _frames(image: Image.Image) -> Iterator[None]:
    """Move to each page. Other formats' frames are animations, previews or depth maps."""
    yield
    for number in count(1) if image.format == "TIFF" else ():
        try:
            image.seek(number)
        except EOFError:
            return
        if not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 0b101:  # thumbnail or mask
            yield
