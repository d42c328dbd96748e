import io

import numpy as np
import pypdf
import pytest
from PIL import Image, ImageDraw, ImageOps
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas

from tests.support import saved
from vlmserve.deployments.pipeline.documents import select
from vlmserve.processors.inputs import files, images
from vlmserve.protocol.errors import ServeError


def pdf(draw, size=(612, 792), **options):
    file = io.BytesIO()
    canvas = Canvas(file, size, **options)
    draw(canvas)
    canvas.showPage()
    canvas.save()
    return file.getvalue()


def first(data):
    return files.page(data, 0, 210_000_000)


def ink(image):
    return ImageOps.invert(image).getbbox()


def test_a_letter_page_at_200_dpi_even_after_stray_bytes():
    _, frame = first(b"\xef\xbb\xbf\n" + pdf(lambda canvas: None))
    assert (frame.size.width, frame.size.height, frame.dpi) == (1700, 2200, 200)


def test_an_outsize_page_is_rendered_within_the_cap_and_says_its_dpi():
    image, frame = first(pdf(lambda canvas: None, (14400, 14400)))
    assert (image.size, frame.dpi) == ((4000, 4000), 20)


@pytest.mark.parametrize(
    ("turn", "box"),
    [
        (0, (0, 0, 100, 50)),
        (90, (150, 0, 200, 100)),
        (180, (300, 150, 400, 200)),
        (270, (0, 300, 50, 400)),
    ],
)
def test_a_rotated_page_is_in_the_displayed_frame(turn, box):
    writer = pypdf.PdfWriter(io.BytesIO(pdf(lambda c: c.rect(0, 54, 36, 18, 0, 1), (144, 72))))
    writer.pages[0].rotate(turn)
    writer.write(file := io.BytesIO())
    image, _ = first(file.getvalue())
    assert (image.size, ink(image)) == ((200, 400) if turn % 180 else (400, 200), box)


def test_an_encrypted_pdf_says_so():
    with pytest.raises(ServeError, match="encrypted") as refused:
        files.page_count(pdf(lambda canvas: None, encrypt="secret"), 9)
    assert refused.value.status == 400


def test_form_values_are_drawn():
    def form(value):
        options = {"borderWidth": 0, "fillColor": None, "borderColor": None}
        return first(pdf(lambda c: c.acroForm.textfield(value, x=99, y=99, **options)))[0]

    assert not images.is_blank(form("Filled in"))
    assert np.asarray(form("Filled in")).min() < 50 < np.asarray(form("")).min()


def test_text_without_an_embedded_font_is_drawn_or_owned_up_to():
    def chinese(canvas):
        pdfmetrics.registerFont(UnicodeCIDFont("STSong-Light"))
        canvas.setFont("STSong-Light", 40)
        canvas.drawString(99, 99, "中文文档")

    image, frame = first(pdf(chinese))
    assert images.is_blank(image) == bool(frame.fault)  # which of the two is up to the fonts here
    assert first(pdf(lambda canvas: canvas.drawString(99, 99, "Café αβ")))[1].fault is None


def test_a_real_chinese_pdf(data):
    file = (data / "dots-ocr/calendar.pdf").read_bytes()
    image, frame = files.page(file, 1, 210_000_000)
    assert (files.page_count(file, 9), images.is_blank(image), frame.fault) == (2, False, None)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_every_page_of_a_tiff(compression):
    frames = [Image.new("L", (8 + n, 8), 50 * n) for n in range(3)]
    tiff = saved(
        frames[0], "TIFF", save_all=True, append_images=frames[1:], compression=compression
    )
    shared = np.frombuffer(tiff, np.uint8)  # as it comes from the object store
    assert files.page_count(shared, 9) == 3
    pages = [files.page(shared, n, 999)[0] for n in range(3)]
    assert [(p.width, p.getpixel((0, 0))[0]) for p in pages] == [(8, 0), (9, 50), (10, 100)]


def test_a_fax_with_tall_pixels_gets_its_true_shape():
    image, frame = first(
        saved(Image.new("1", (1728, 1100)), "TIFF", dpi=(204, 98), compression="group3")
    )
    assert (image.size, frame.dpi) == ((1728, 2290), 204)


def test_only_a_page_without_marks_is_blank():
    grain = np.random.default_rng(0).normal(238, 4, (2200, 1700)).clip(0, 255).astype(np.uint8)
    scan = Image.fromarray(grain).convert("RGB")
    assert images.is_blank(scan)
    assert not images.is_blank(first(pdf(lambda canvas: canvas.drawString(300, 40, "7")))[0])
    ImageDraw.Draw(scan).text((800, 2100), "7", (170, 170, 170), font_size=24)  # in pencil
    assert not images.is_blank(scan)


def test_page_selection_is_bounded_by_the_limit_not_by_the_document():
    assert select("4990-4991, 0", count=5000, limit=2000) == [0, 4990, 4991]
    with pytest.raises(ServeError, match=r"limits\.pages"):
        select(None, count=10**9, limit=2000)
