"""Image files, however they were saved, to upright RGB."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pi_heif
from blake3 import blake3
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from vlmserve.processors.messages import Pixels
from vlmserve.protocol.errors import ServeError, over_limit
from vlmserve.protocol.tasks import Box

# Pillow knows more, but some of those run other programs or are rarely hardened.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF")


def unreadable(message: str) -> ServeError:
    return ServeError(message, 400, "unreadable_file")


@contextmanager
def opened(file: io.IOBase) -> Iterator[Image.Image]:
    """Open an image, and blame the file for whatever its decoder raises."""
    try:
        yield _open(file)
    except ServeError:
        raise
    except Image.DecompressionBombError as error:
        raise unreadable(f"{error} To allow it, raise PIL.Image.MAX_IMAGE_PIXELS.") from None
    except UnidentifiedImageError:
        raise unreadable(
            "The file is of no format that can be read, or its header is damaged. "
            "Send JPEG, PNG, WebP, TIFF, GIF, BMP, AVIF, HEIC or PDF."
        ) from None
    except Exception as error:
        raise unreadable(f"The image is damaged ({error}). Save or send it again.") from error


def _open(file: Any) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if not pi_heif.is_supported(file):
            raise
        return pi_heif.HeifImageFile(file)  # registering it would change Pillow for our caller


def upright(image: Image.Image, max_pixels: int) -> Image.Image:
    """An opened image's current frame, as a viewer shows it on a white page. May change it."""
    if image.width * image.height > max_pixels:
        raise over_limit(
            f"The image has {image.width} x {image.height} pixels", "image_pixels", max_pixels
        )
    image.load()
    # Read after loading: the TIFF and HEIF decoders turn the image themselves and drop the tag.
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    rgb = _rgb(image)
    for key in ("exif", "Raw profile type exif"):  # Pillow would rewrite it, and fail on a bad tag
        rgb.info.pop(key, None)
    rgb.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(rgb, in_place=True)
    return rgb


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = _eight_bit(image)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        page = Image.new("RGB", image.size, "white")
        page.paste(layer, mask=layer)
        return page
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        try:
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")  # type: ignore[return-value]
        except ImageCms.PyCMSError:
            pass  # editors often keep the RGB original's profile; viewers ignore it too
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow's own conversion would clip to white."""
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    else:
        # 32-bit files do not say what white is; these are the ranges in use.
        top = values.max()
        white = next((limit for limit in (1, 255, 65535) if top <= limit * 1.05), 0)
        if not white or values.min() < -0.05 * top:
            raise unreadable(
                f"The image's values run from {values.min():g} to {top:g}, so black and white "
                "are not known. Save it with 8 or 16 bits a channel."
            )
    grey = np.multiply(values, 255 / white, dtype=np.float32)
    levels = grey.round(out=grey).clip(0, 255, out=grey).astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # zero is white
        levels = 255 - levels
    if (clear := image.info.get("transparency")) is not None:
        levels[values == clear] = 255
    return Image.fromarray(levels)


def is_blank(image: Image.Image) -> bool:
    """Whether there is no mark on the page, a scanner's grain aside."""
    grain = max(1, min(image.size) // 400)
    # Most pages have a mark near the top, which spares a look at the rest.
    for height in (min(image.height, 64 * grain), image.height):
        smooth = image.reduce(grain, (0, 0, image.width, height))
        if any(high - low > 16 for low, high in smooth.getextrema()):  # type: ignore[misc]
            return False
    return True


def crop(image: Image.Image, box: Box) -> bytes:
    x1, y1 = min(int(box[0]), image.width - 1), min(int(box[1]), image.height - 1)
    corners = x1, y1, max(round(box[2]), x1 + 1), max(round(box[3]), y1 + 1)
    return jpeg(image.crop(corners))


def jpeg(image: Image.Image, longest: int = 65_500) -> bytes:
    """Shrinks the image, in place, to `longest`. By default that is JPEG's own limit."""
    image.thumbnail((longest, longest))
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def shrink(image: Image.Image, size: tuple[int, int], how: Image.Resampling) -> Image.Image:
    """Rows first, as torch does. Pillow alone picks the cheaper order, which clips differently."""
    return image.resize((size[0], image.height), how).resize(size, how)


def to_pixels(image: Image.Image, plan: tuple[int, ...] = ()) -> Pixels:
    data = np.asarray(image)
    digest = blake3(repr((data.shape, plan)).encode()).update(data.reshape(-1).data)
    return Pixels(data, digest.hexdigest(), plan)
