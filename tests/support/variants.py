"""One picture, saved in the ways that people's cameras, scanners and editors save it."""

import io

import numpy as np
from PIL import Image, ImageOps

from tests.support import saved

# How a camera stores the picture under each EXIF orientation.
STORED = {
    2: ImageOps.mirror,
    3: lambda image: image.rotate(180),
    4: ImageOps.flip,
    5: lambda image: ImageOps.mirror(image).rotate(90, expand=True),
    6: lambda image: image.rotate(90, expand=True),
    7: lambda image: ImageOps.mirror(image).rotate(-90, expand=True),
    8: lambda image: image.rotate(-90, expand=True),
}


def heic(image, **options):
    import pillow_heif  # pi-heif only decodes

    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file, quality=95, **options)
    return file.getvalue()


def turned(image, orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = STORED[orientation](image)
    if format == "HEIC":
        return heic(stored, exif=exif.tobytes())
    return saved(stored, format, exif=exif, **{"quality": 95} if format != "TIFF" else {})


def in_colour(image):
    clear = np.array(image.convert("RGBA"))
    clear[(clear == 255).all(-1)] = 0  # white becomes clear black
    palette = Image.fromarray(clear).quantize(method=Image.Quantize.FASTOCTREE)
    files = {format: saved(image, format) for format in ("PNG", "TIFF", "GIF", "BMP")}
    files |= {format: saved(image, format, quality=95) for format in ("JPEG", "WEBP", "AVIF")}
    files |= {
        f"{format} turned {n}": turned(image, n, format)
        for format in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIC")
        for n in STORED
    }
    return files | {
        "HEIC": heic(image),
        "CMYK JPEG": saved(image.convert("CMYK"), "JPEG", quality=95),
        "CMYK TIFF": saved(image.convert("CMYK"), "TIFF"),
        "Lab TIFF": saved(image.convert("LAB"), "TIFF"),
        "clear PNG": saved(Image.fromarray(clear)),
        "clear TIFF": saved(Image.fromarray(clear), "TIFF"),
        "clear palette": saved(palette),
        "clear GIF": saved(Image.fromarray(clear), "GIF"),
        "animated GIF": saved(image, "GIF", save_all=True, append_images=[image.rotate(90)]),
        "phone JPEG with a depth map": saved(
            image, "MPO", save_all=True, append_images=[image.rotate(90)], quality=95
        ),
    }


def in_grey(image):
    grey = image.convert("L")
    levels = np.asarray(grey)
    deep = levels.astype(np.uint16) * 257
    return {
        "grey": saved(grey),
        "grey with alpha": saved(grey.convert("LA")),
        "16-bit PNG": saved(Image.fromarray(deep)),
        "16-bit TIFF": saved(Image.fromarray(deep), "TIFF"),
        "big-endian TIFF": saved(Image.fromarray(deep.astype(">u2")), "TIFF"),
        "white-is-zero TIFF": saved(Image.fromarray(65535 - deep), "TIFF", tiffinfo={262: 0}),
        "32-bit TIFF": saved(Image.fromarray(deep.astype(np.int32)), "TIFF"),
        "float TIFF": saved(Image.fromarray(levels / np.float32(255)), "TIFF"),
    }
