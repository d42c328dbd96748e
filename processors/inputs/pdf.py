"""PDF pages as a viewer shows them."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pypdfium2 as pdfium
from PIL import Image

from vlmserve.processors.inputs.images import unreadable
from vlmserve.processors.messages import Frame
from vlmserve.protocol.tasks import Size

DPI = 200
PAGE_PIXELS = 16_000_000  # A2 at that resolution; larger pages are rendered coarser
_PDFIUM = threading.Lock()  # it is not thread-safe, even across documents


def page_count(file: io.RawIOBase) -> int:
    with _opened(file) as pdf:
        return len(pdf)


def render(file: io.RawIOBase, index: int, max_pixels: int) -> tuple[Image.Image, Frame]:
    # Opened anew for each page: pdfium keeps all that it has read until the document closes.
    with _opened(file) as pdf, closing(pdf[index]) as page:
        width, height = (points / 72 for points in page.get_size())
        area = math.sqrt(min(max_pixels, PAGE_PIXELS) / (width * height))
        fitting = min(DPI, area, 65_000 / max(width, height))
        dpi = math.floor(fitting) or fitting
        # Sizes are rounded up, and kept as float32: 2200.0001 would give a row too many.
        with closing(page.render(dpi / 72 * (1 - 1e-6), rev_byteorder=True)) as bitmap:
            image = bitmap.to_pil().convert("RGB")
        size = Size(width=image.width, height=image.height)
        return image, Frame(size, math.ceil(dpi), _missing_font(page))


@contextmanager
def _opened(file: io.RawIOBase) -> Iterator[pdfium.PdfDocument]:
    try:
        with _PDFIUM, closing(pdfium.PdfDocument(file)) as pdf:
            pdf.init_forms()  # or filled-in values are not drawn
            yield pdf
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise unreadable("The PDF is encrypted. Save a copy without its password.") from None
        raise unreadable(f"The PDF is damaged or empty. {error} Export it again.") from None


def _missing_font(page: pdfium.PdfPage) -> str | None:
    """pdfium has Latin fonts of its own. Other text, if no font here has it, vanishes silently."""
    raw = pdfium.raw
    with closing(page.get_textpage()) as text:
        seen: set[str] = set()
        for index, letter in enumerate(text.get_text_range()):
            if letter < "\u0370" or not letter.isalpha() or letter in seen:
                continue
            seen.add(letter)
            character = raw.FPDFText_GetCharIndexFromTextIndex(text, index)
            run = raw.FPDFText_GetTextObject(text, character)
            invisible = raw.FPDF_TEXTRENDERMODE_INVISIBLE
            if not run or raw.FPDFTextObj_GetTextRenderMode(run) == invisible:
                continue
            font = raw.FPDFTextObj_GetFont(run)
            embedded = raw.FPDFFont_GetIsEmbedded(font)
            if not (embedded or raw.FPDFFont_GetGlyphPath(font, ord(letter), 12)):
                return (
                    "some text is in a font that neither the PDF nor the server has. Embed the "
                    "fonts, or install Noto's (fonts-noto-cjk, fonts-noto-core) on the server"
                )
    return None
