import base64
import io

import pytest
from mistralai.client import Mistral
from mistralai.client.errors import SDKError
from PIL import Image

from tests.support import PAGE, data_url, events, ok, pdf_of, refusal, saved, variants
from tests.support.dots import page
from tests.support.florence import picture

WHITE = Image.new("RGB", (100, 60), "white")
BOOK = pdf_of(page("red"), WHITE, page("blue"), page("red"))
TABLE = "<table><tr><td>a</td></tr></table>"
FORMULA = "$$\nx^2\n$$"


def post(http, file=BOOK, **body):
    document = {"type": "document_url", "document_url": data_url(file)}
    return http.post("/v1/ocr", json={"model": "dots", "document": document} | body)


def read(http, file=BOOK, **body):
    return ok(post(http, file, **body))["pages"]


@pytest.fixture
def mistral(http):
    with Mistral(api_key="any", server_url=str(http.base_url)) as client:
        yield client


def test_the_mistral_sdk_uploads_signs_reads_and_deletes(mistral):
    content = pdf_of(Image.open(PAGE))
    file = mistral.files.upload(file={"file_name": "a.pdf", "content": content}, purpose="ocr")
    assert (file.filename, mistral.files.retrieve(file_id=file.id).id) == ("a.pdf", file.id)
    assert mistral.files.download(file_id=file.id).read() == content
    url = mistral.files.get_signed_url(file_id=file.id, expiry=1).url
    reply = mistral.ocr.process(
        model="mistral-ocr-latest",
        document={"type": "document_url", "document_url": url},
        confidence_scores_granularity="word",
    )
    (sheet,) = reply.pages
    assert reply.model == "docling"
    assert "# Harbour Weather Report" in sheet.markdown
    assert (sheet.dimensions.width, sheet.dimensions.height, sheet.dimensions.dpi) == (
        1240,
        900,
        200,
    )
    table = next(block for block in sheet.blocks if block.type == "table")
    corners = table.top_left_x, table.top_left_y, table.bottom_right_x, table.bottom_right_y
    assert corners == pytest.approx((100, 345, 1000, 569), abs=12)
    words = sheet.confidence_scores.word_confidence_scores
    assert {"Harbour", "April", "roof"} <= {word.text for word in words}
    assert all(
        sheet.markdown.startswith(w.text, w.start_index) and 0 < w.confidence <= 1 for w in words
    )
    assert mistral.files.delete(file_id=file.id).deleted
    with pytest.raises(SDKError, match="No such file"):
        mistral.ocr.process(model="mistral-ocr-latest", document={"file_id": file.id})


def test_a_signed_url_is_known_by_its_signature_and_never_fetched(http):
    file = ok(http.post("/v1/files", files={"file": BOOK}, data={"purpose": "ocr"}))
    url = ok(http.get(f"/v1/files/{file['id']}/url"))["url"]
    assert http.get(url).content == BOOK
    # Nothing listens on this port, and the fetcher would refuse loopback anyway.
    moved = url.replace(str(http.base_url), "https://127.0.0.1:9/gateway")
    for document in ({"document_url": moved}, {"type": "file", "file_id": file["id"]}):
        assert read(http, document=document) == read(http)
    forged = url.replace("expires=", "expires=9")
    assert "not valid" in refusal(post(http, document={"document_url": forged}), 403)


def test_pages_come_in_order_and_a_blank_one_is_empty(http):
    reply = ok(post(http))
    red = "Top\n\n# 猫 &lt;script>\n\n![img-{0}.jpeg](img-{0}.jpeg)\n\n" + TABLE + "\n\nEnd"
    assert [(p["index"], p["status"], p["markdown"]) for p in reply["pages"]] == [
        (0, "ok", red.format(0)),
        (1, "blank", ""),
        (2, "ok", FORMULA),
        (3, "ok", red.format(1)),
    ]
    assert reply["usage_info"] == {
        "pages_processed": 4,
        "pages_total": 4,
        "doc_size_bytes": len(BOOK),
    }
    corners = {"top_left_x": 25, "top_left_y": 15, "bottom_right_x": 75, "bottom_right_y": 45}
    assert reply["pages"][2]["blocks"] == [corners | {"type": "equation", "content": FORMULA}]


def test_a_stream_sends_the_same_pages(http):
    sent = events(post(http, stream=True))
    assert [event["pages"] for event in sent] == [[sheet] for sheet in read(http)]
    assert [event["usage_info"]["pages_processed"] for event in sent] == [1, 2, 3, 4]


def test_page_selection(http):
    assert [sheet["index"] for sheet in read(http, pages="3, 1-2,2")] == [1, 2, 3]
    assert [sheet["markdown"] for sheet in read(http, pages=[2])] == [FORMULA]


def test_crops_headers_tables_and_scores(mistral):
    (sheet,) = mistral.ocr.process(
        model="dots",
        document={
            "type": "image_url",
            "image_url": data_url(saved(page("red").convert("CMYK"), "TIFF")),
        },
        include_image_base64=True,
        extract_header=True,
        extract_footer=True,
        table_format="markdown",
        confidence_scores_granularity="block",
    ).pages
    assert (sheet.header, sheet.footer) == ("Top", "End")
    assert sheet.markdown == "# 猫 &lt;script>\n\n![img-0.jpeg](img-0.jpeg)\n\n[tbl-0.md](tbl-0.md)"
    assert [(table.id, table.content) for table in sheet.tables] == [("tbl-0.md", "| a |\n| --- |")]
    crop = Image.open(io.BytesIO(base64.b64decode(sheet.images[0].image_base64.split(",")[1])))
    assert crop.size == (50, 45)
    assert crop.getpixel((25, 22)) == pytest.approx((255, 0, 0), abs=3)
    assert [block.type for block in sheet.blocks] == ["header", "title", "image", "table", "footer"]
    assert (sheet.blocks[2].image_id, sheet.blocks[3].table_id) == ("img-0.jpeg", "tbl-0.md")
    assert 0.8 < sheet.blocks[1].confidence_scores.minimum_content_confidence_score <= 1


def test_picture_limits(http):
    assert [len(sheet["images"]) for sheet in read(http, image_limit=1)] == [1, 0, 0, 0]
    (sheet,) = read(http, pages=[0], image_min_size=46)
    assert (sheet["images"], "![" in sheet["markdown"]) == ([], False)


def test_a_loop_is_stopped_tried_once_more_and_owned_up_to(http):
    (sheet,) = read(http, page("lime"))
    assert (sheet["status"], sheet["finish_reason"]) == ("partial", "repetition")
    assert sheet["markdown"].startswith("# Good\n\nagain\n\n> **Page 1 is incomplete:**")

    def usage(**limit):
        body = {"model": "dots", "image": data_url(page("lime")), "task": "layout"}
        return ok(http.post("/v1/tasks", json=body | limit))["usage"]

    once, twice = usage(max_tokens=20_000), usage()
    assert once["completion_tokens"] < 1000
    assert twice["prompt_tokens"] == 2 * once["prompt_tokens"]


def test_a_cut_page_keeps_its_whole_elements(http):
    (sheet,) = read(http, page("red"), max_tokens=85)
    assert (sheet["status"], sheet["finish_reason"]) == ("partial", "length")
    assert [block["type"] for block in sheet["blocks"]] == ["header", "title"]
    assert "token limit" in sheet["markdown"]


def test_a_tiff_with_a_bad_page_keeps_the_others(http):
    tiff = saved(
        page("blue"),
        "TIFF",
        save_all=True,
        append_images=[Image.new("F", (9, 9), -5), page("blue")],
    )
    first, second, third = read(http, tiff)
    assert (first["markdown"], third["markdown"], second["status"]) == (FORMULA, FORMULA, "failed")
    assert second["markdown"].startswith("> **Page 2 could not be read:**")
    assert "/v1/ocr" in refusal(
        http.post("/v1/tasks", json={"image": data_url(tiff), "task": "ocr"})
    )


def test_florence_reads_documents_when_named(http):
    pages = read(http, pdf_of(picture("red"), picture("blue")), model="generated")
    assert [sheet["markdown"] for sheet in pages] == ["red page", "blue page"]


def test_dots_tasks(http):
    tasks = ["layout_only", "ocr", {"task": "ocr_region", "region": [25, 15, 75, 45]}]
    body = {"image": data_url(page("blue")), "tasks": tasks, "max_tokens": 40}
    boxes, text, _ = ok(http.post("/v1/tasks", json=body))["results"]
    assert boxes["regions"] == [{"label": "formula", "box": [25, 15, 75, 45]}]
    assert text["text"] == "blue page"


@pytest.mark.parametrize("model", ["generated", "dots"])
@pytest.mark.parametrize("size", [(26, 28), (332, 27), (1, 1), (6000, 8000)], ids=str)
def test_tiny_and_huge_images(http, model, size):
    image = Image.new("L", size, "white")
    image.paste(0, (0, 0, size[0] // 9 + 1, size[1] // 9 + 1))
    body = {"model": model, "image": data_url(image), "task": "ocr", "max_tokens": 2}
    assert tuple(ok(http.post("/v1/tasks", json=body))["image"].values()) == size


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"pages": [4]}, "0 to 3"),
        ({"pages": "2-1"}, "`pages`"),
        ({"document_annotation_prompt": "x"}, "`document_annotation_prompt` is not supported"),
        ({"bbox_annotation_format": {"type": "json_schema"}}, "`bbox_annotation_format`"),
        ({"document": {"document_url": "data:,"}}, "`document_url`"),
        ({"document": {"image_url": data_url(b"%PDF-1.7 and no more")}}, "damaged"),
        ({"document": {}}, "Give one of"),
    ],
)
def test_refusals_have_mistrals_shape(http, body, words):
    reply = post(http, **body)
    assert words in refusal(reply)
    assert reply.json()["object"] == "error"


def test_every_way_of_saving_gives_the_clean_result(http, data):
    clean = Image.open(data / "florence-2-tiny/a.png").convert("RGB")
    files = variants.in_colour(clean) | variants.in_grey(clean) | {"PDF": pdf_of(clean)}
    for name, file in files.items():
        reply = ok(
            http.post("/v1/tasks", data={"task": "<OD>", "model": "tiny"}, files={"image": file})
        )
        assert (name, reply["results"][0]["regions"][0]["label"]) == (name, "car")
        assert reply["image"] == {"width": 640, "height": 480}
