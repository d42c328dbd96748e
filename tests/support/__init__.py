"""Small helpers that many tests share."""

import base64
import io
import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

import httpx
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from vlmserve.cli import servefile
from vlmserve.cli.service import running
from vlmserve.deployments.cluster.processes import end_session
from vlmserve.processors.families.base import Model
from vlmserve.processors.families.checkpoint import Checkpoint
from vlmserve.processors.families.registry import family_of
from vlmserve.processors.families.spec import Setup
from vlmserve.processors.messages import Token

ROOT = Path(__file__).parents[2]
DATA = Path(folder) if (folder := os.environ.get("VLMSERVE_TEST_DATA")) else None
DOCLING = "ibm-granite/granite-docling-258M"
PAGE = ROOT / "examples/page.png"


def model_at(source):
    checkpoint = Checkpoint(str(source))
    setup = Setup(checkpoint, checkpoint)
    return Model(family_of(setup), setup)


def scripted(raw, logprob=None):
    """Tokens as a model would write them: each tag whole, and all else byte by byte."""
    pieces = re.findall(rb"</?\w+>|.", raw.encode(), flags=re.DOTALL)
    return [Token(9, piece, logprob) for piece in pieces if piece not in (b"<s>", b"</s>")]


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def data_url(content):
    if not isinstance(content, bytes):
        content = content.read_bytes() if isinstance(content, Path) else saved(content)
    return "data:application/octet-stream;base64," + base64.b64encode(content).decode()


def serve_file(*models, **args):
    file = servefile.compose(None, [], port=0)
    servefile.args_of(file).update(models=list(models), **args)
    return file


@contextmanager
def serving(*models, verbose=True, **args):
    """An HTTP client of the real service. Its log shows when a test fails."""
    with (
        running(serve_file(*models, **args), verbose) as service,
        httpx.Client(base_url=service.url, timeout=600, trust_env=False) as http,
    ):
        http.pid = service.process.pid
        yield http
        end_session(http.pid)  # an orderly stop takes seconds, and has tests of its own


def ok(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def refusal(reply, status=400):
    assert reply.status_code == status, reply.text
    assert "Traceback" not in reply.text
    body = reply.json()
    return body.get("error", body)["message"]


def user(*parts):
    """A conversation of one turn. Parts are text, or images in any form that data_url takes."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
    ]
    return [{"role": "user", "content": content}]


def pdf_of(*images):
    """A PDF whose pages, at 200 dpi, are these images."""
    file = io.BytesIO()
    pdf = Canvas(file)
    for image in images:
        size = image.width * 72 / 200, image.height * 72 / 200
        pdf.setPageSize(size)
        pdf.drawImage(ImageReader(image), 0, 0, *size)
        pdf.showPage()
    pdf.save()
    return file.getvalue()


def events(reply):
    assert reply.status_code == 200, reply.text
    *data, done = [line.removeprefix("data: ") for line in reply.text.splitlines() if line]
    assert done == "[DONE]"
    return [json.loads(line) for line in data]
