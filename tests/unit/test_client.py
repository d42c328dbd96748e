import io
import subprocess
import sys
import time

import httpx
import pillow_heif
import pytest
from PIL import Image

from tests.support import saved
from tests.support.florence import picture
from vlmserve import Client, ServeError
from vlmserve.client.drawing import draw
from vlmserve.protocol.tasks import Size


def test_importing_the_client_brings_nothing_heavy():
    code = (
        "import sys, vlmserve.cli.main; print({'ray', 'torch', 'vllm', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


DRAW = """
import sys
from PIL import Image
Image.init()
pillow = lambda: (Image.MAX_IMAGE_PIXELS, set(Image.OPEN), set(Image.EXTENSION))
before = pillow()
import vlmserve.cli.main
from vlmserve.client.drawing import draw
from vlmserve.protocol.tasks import Size
assert draw(sys.stdin.buffer.read(), Size(width=200, height=100), []).getpixel((50, 50))[0] > 200
assert pillow() == before
"""


def test_the_client_draws_on_a_phones_photo_and_leaves_pillow_as_it_was():
    pillow_heif.from_pillow(picture("red")).save(photo := io.BytesIO())
    assert subprocess.run([sys.executable, "-c", DRAW], input=photo.getvalue()).returncode == 0


def test_drawing_leaves_the_callers_image_alone_and_keeps_the_callers_limit(monkeypatch):
    exif, size = Image.Exif(), Size(width=100, height=200)
    exif[0x0112] = 6
    file = saved(picture("red"), "JPEG", exif=exif)
    image = Image.open(io.BytesIO(file))
    assert draw(image, size, []).tobytes() == draw(file, size, []).tobytes()
    assert (image.size, image.getexif()[0x0112]) == ((200, 100), 6)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ServeError, match=r"raise PIL\.Image\.MAX_IMAGE_PIXELS"):
        draw(file, size, [])


def scripted_client(monkeypatch, *outcomes):
    waits, remaining = [], iter(outcomes)

    def answer(request):
        if isinstance(outcome := next(remaining), Exception):
            raise outcome
        return httpx.Response(outcome, json={"data": [], "error": {"message": "why", "code": "a"}})

    monkeypatch.setattr(time, "sleep", waits.append)
    scripted = Client(retries=3)
    scripted._http = httpx.Client(
        transport=httpx.MockTransport(answer), base_url="http://localhost"
    )
    return scripted, waits


def test_busy_replies_and_lost_connections_are_retried_ever_more_slowly(monkeypatch):
    scripted, waits = scripted_client(monkeypatch, 429, httpx.ReadError("lost"), 503, 200)
    assert scripted.models() == []
    assert waits == sorted(waits) and len(waits) == 3


@pytest.mark.parametrize(
    ("outcomes", "retries"), [([400], 0), ([httpx.ConnectError("no")], 0), ([503] * 4, 3)]
)
def test_other_failures_are_raised(monkeypatch, outcomes, retries):
    scripted, waits = scripted_client(monkeypatch, *outcomes)
    with pytest.raises(ServeError):
        scripted.models()
    assert len(waits) == retries
