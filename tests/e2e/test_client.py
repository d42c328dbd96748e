import asyncio
import io
import itertools

import pytest
from PIL import Image

from tests.support import dots, pdf_of, saved, variants
from tests.support.florence import picture
from vlmserve import AsyncClient, Client, ServeError

RED, BLUE = picture("red"), picture("blue")


@pytest.fixture
def client(http):
    with Client(str(http.base_url)) as client:
        yield client


def test_paths_bytes_and_pil_images(client, tmp_path):
    RED.save(tmp_path / "red.png")
    turned = [Image.open(io.BytesIO(variants.turned(RED, 6, format))) for format in ("PNG", "TIFF")]
    for image in (
        tmp_path / "red.png",
        str(tmp_path / "red.png"),
        saved(RED),
        RED,
        RED.convert("P"),
        *turned,
    ):
        result = client.run("detect", image)
        assert [(r.label, r.box) for r in result.regions] == [("red", (20.1, 20.05, 100.1, 80.05))]
        assert result.draw().size == (200, 100)
    assert result.florence() == {
        "<OD>": {"bboxes": [(20.1, 20.05, 100.1, 80.05)], "labels": ["red"]}
    }
    assert Image.open(io.BytesIO(result._repr_png_())).tobytes() != RED.tobytes()


def test_several_tasks_documents_and_errors(client):
    assert [r.text for r in client.run(["caption", "ocr_lines"], BLUE)] == [
        "A blue box.",
        "blue page",
    ]
    assert client.ocr(pdf_of(dots.page("blue")), model="dots").pages[0].markdown == "$$\nx^2\n$$"
    with pytest.raises(ServeError, match="needs `text`"):
        client.run("find", RED)


def test_map_is_lazy_and_ordered_and_goes_on_past_errors(client):
    results = client.map("caption", itertools.cycle([RED, b"bad", BLUE]), concurrency=2)
    first = [getattr(r, "text", None) or r.code for r in itertools.islice(results, 6)]
    assert first == ["A red box.", "unreadable_file", "A blue box."] * 2


def test_the_async_client(http):
    async def scenario():
        async with AsyncClient(str(http.base_url)) as client:
            document = await client.ocr(dots.page("blue"), model="dots")
            return document, [
                result async for result in client.map("caption", [BLUE, "gone.png", RED])
            ]

    document, (blue, gone, red) = asyncio.run(scenario())
    assert (document.pages[0].status, blue.text, red.text) == ("ok", "A blue box.", "A red box.")
    assert isinstance(gone, ServeError)
