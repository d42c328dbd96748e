"""Memory and time of /v1/ocr on a short and a long PDF, with a small generated Florence-2."""

import io
import tempfile
from pathlib import Path

import typer
from reportlab.pdfgen.canvas import Canvas

from benchmarks.meter import memory_mib, metered
from tests.support import florence, ok, serving


def book(pages: int) -> bytes:
    file = io.BytesIO()
    canvas = Canvas(file, (612, 792))
    for number in range(pages):
        canvas.drawString(72, 700, f"Page {number} of {pages}")
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def main(short: int = 100, long: int = 1000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        florence.save_microsoft(florence.trained(), Path(folder))
        with serving({"source": folder, "name": "reader"}, verbose=False) as http:
            http.timeout = None
            print(f"idle: {memory_mib(http.pid):,.0f} MiB")
            for pages in (20, short, long):  # the first warms up
                form = {"model": "reader", "max_tokens": "16"}
                with metered(http.pid, every=2) as use:
                    reply = ok(http.post("/v1/ocr", data=form, files={"document": book(pages)}))
                assert [page["index"] for page in reply["pages"]] == list(range(pages))
                assert not any(page["status"] in ("failed", "blank") for page in reply["pages"])
                each = use.seconds / pages * 1000
                print(
                    f"{pages} pages: {use.seconds:.1f} s, {each:.0f} ms a page, "
                    f"peak {use.peak_mib:,.0f} MiB"
                )


if __name__ == "__main__":
    typer.run(main)
