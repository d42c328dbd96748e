"""The manual's examples, run against this service. tests/slow runs those that install or serve."""

import re

import pytest
from PIL import Image

from tests.support import PAGE, ROOT, pdf_of
from tests.support.tools import output_of

ELSEWHERE = ("make ", "source ", "serve run ", "uv ", "pip ", "vlmserve up")


def examples():
    for page in ("README.md", "docs/api.md", "docs/clients.md"):
        text = (ROOT / page).read_text()
        for language, block in re.findall(r"```(sh|python)\n(.*?)\n```", text, re.DOTALL):
            commands = re.findall(r"^\S.*(?:\n .*)*", block, re.MULTILINE)
            for code in commands if language == "sh" else [block]:
                if not code.startswith(ELSEWHERE):
                    yield pytest.param(language, code, id=f"{page}: {code[:40]}")


@pytest.mark.parametrize(("language", "code"), list(examples()))
def test_example(http, tmp_path, language, code):
    for name in ("examples/page.png", "photos/a.jpg"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(PAGE.read_bytes())
    # Blank, since a real page takes the model many seconds and other examples read one.
    (tmp_path / "scans").mkdir()
    (blank := Image.new("RGB", (850, 1100), "white")).save(tmp_path / "scans/a.png")
    (tmp_path / "report.pdf").write_bytes(pdf_of(blank))
    before = set(tmp_path.iterdir())

    address = http.base_url.netloc.decode()
    code = re.sub(r"(localhost|127\.0\.0\.1):8000", address, code)
    code = re.sub(r"vlmserve (ocr|run) ", rf"\g<0>--url {address} ", code)
    printed = output_of(language, code, tmp_path)
    assert printed or set(tmp_path.iterdir()) > before
    assert '"error":{' not in printed.replace(" ", "")
