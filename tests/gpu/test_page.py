"""granite-docling reads a page, with its real weights if they can be had."""

import pytest

from tests.gpu.host import timed_service, with_weights
from tests.support import DATA, PAGE, data_url, ok
from vlmserve.cli import servefile


def test_a_page_is_read(tmp_path):
    (shipped,) = servefile.args_of(servefile.load("docling"))["models"]
    model = with_weights(shipped, tmp_path, fetch=True) or pytest.skip("its config is not here")
    real = model == shipped
    pages = {PAGE: "## Harbour Weather Report"}
    pages |= {DATA / "doctags/page_with_pic.png": "Optimized Table Tokenization"} if DATA else {}
    with timed_service(model) as http:
        for path, words in pages.items():
            body = {"document": {"image_url": data_url(path)}, "max_tokens": 2000 if real else 8}
            (page,) = ok(http.post("/v1/ocr", json=body))["pages"]
            assert page["status"] == "ok" if real else page["status"] != "failed"
            assert words in page["markdown"] or not real
