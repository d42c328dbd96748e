import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import saved, variants
from vlmserve.processors.inputs import files, images
from vlmserve.protocol.errors import ServeError

CLEAN = Image.new("RGB", (96, 64), "white")
CLEAN.paste((200, 40, 40), (0, 0, 48, 16))
CLEAN.paste((0, 0, 0), (0, 16, 16, 48))
COLOUR, GREY = variants.in_colour(CLEAN), variants.in_grey(CLEAN)


def decode(data):
    return files.only_page(data, 1_000_000)[0]


def distance(a, b):
    assert (a.mode, a.size) == ("RGB", b.size)
    return np.abs(np.asarray(a, int) - np.asarray(b.convert("RGB"), int)).mean()


@pytest.mark.parametrize("name", COLOUR)
def test_colour_files_give_the_clean_picture(name):
    assert distance(decode(COLOUR[name]), CLEAN) < 2.5


@pytest.mark.parametrize("name", GREY)
def test_grey_files_give_the_clean_picture(name):
    assert distance(decode(GREY[name]), CLEAN.convert("L")) == 0


def test_a_fax_is_black_on_white():
    fax = CLEAN.convert("1", dither=Image.Dither.NONE)
    assert distance(decode(saved(fax, "TIFF", compression="group4")), fax) == 0


def test_a_16_bit_ramp_keeps_256_levels():
    ramp = Image.fromarray(np.arange(256, dtype=np.uint16)[None] * 257)
    assert np.asarray(decode(saved(ramp)))[0, :, 0].tolist() == list(range(256))


def test_values_without_a_known_white_are_refused():
    depths = Image.fromarray(np.array([[-400, 900]], np.float32))
    with pytest.raises(ServeError, match="-400 to 900"):
        decode(saved(depths, "TIFF"))


def test_too_many_pixels_are_refused_from_the_header():
    with pytest.raises(ServeError, match=r"2000 x 2000.*limits\.image_pixels"):
        decode(saved(Image.new("1", (2000, 2000)))[:100])


def test_the_digest_covers_shape_and_plan():
    wide, tall = Image.new("RGB", (4, 2)), Image.new("RGB", (2, 4))
    pixels = [images.to_pixels(wide), images.to_pixels(tall), images.to_pixels(wide, (8, 4))]
    assert len({p.digest for p in pixels}) == 3


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["PNG", "JPEG", "TIFF", "GIF", "BMP", "WEBP", "HEIC"]), st.data())
def test_a_damaged_file_is_read_or_refused(name, data):
    file = bytearray(COLOUR[name])
    file[data.draw(st.integers(0, min(len(file), 400) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert decode(bytes(file)).mode == "RGB"
    except ServeError as error:
        assert error.status in (400, 413)


def test_a_photo_is_turned_although_its_camera_mistyped_another_tag():
    tags = struct.pack("<HHHI4sHHI4sI", 2, 0x112, 3, 1, b"\6", 0x11A, 2, 3, b"72", 0)
    sideways = CLEAN.transpose(Image.Transpose.ROTATE_90)
    photo = saved(sideways, "JPEG", quality=95, exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    assert distance(decode(photo), CLEAN) < 2.5
