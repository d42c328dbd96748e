"""Each stage's work, and a whole document's, with no cluster. The model's answers are scripted."""

import asyncio
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.support import DOCLING, PAGE, model_at, pdf_of, scripted
from tests.support.florence import picture
from vlmserve.deployments.catalog import Catalog, ServedModel
from vlmserve.deployments.config import Limits, ModelConfig
from vlmserve.deployments.pipeline.documents import read_document
from vlmserve.deployments.pipeline.second_try import with_second_try
from vlmserve.processors.inputs import files
from vlmserve.processors.messages import Chat, Completion, Finished, Frame, Generated, Job
from vlmserve.processors.pages.writer import DocumentOptions
from vlmserve.processors.parse import is_quick, parse
from vlmserve.processors.prepare import prepare_chat, prepare_tasks
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import Size, Usage

FRAME = Frame(Size(width=200, height=100))
BOX = "car<loc_100><loc_200><loc_500><loc_800>"
PLACE = "<loc_10><loc_10><loc_400><loc_200>"


def answered(prepared, *raws, finish="stop"):
    completions = tuple(
        Completion(prompt.call, scripted(raw) if prompt.ids else (), finish)
        for prompt, raw in zip(prepared.prompts, raws, strict=True)
    )
    read = sum(len(prompt.ids) for prompt in prepared.prompts)
    return Generated(
        prepared.frame, completions, Usage(prompt_tokens=read, completion_tokens=1), {}
    )


def test_the_work_imports_neither_ray_nor_vllm():
    modules = "vlmserve.processors.prepare, vlmserve.processors.parse"
    code = f"import sys, {modules}; print({{'ray', 'torch', 'vllm'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_tasks_share_their_pixels_and_come_back_in_the_originals(florence):
    model = model_at(florence)
    job = Job("m", (), tuple(map(model.tasks.call, ["detect", "caption"])))
    prepared = prepare_tasks(model, job, picture("red"), FRAME)
    first, second = (prompt.images[0][0] for prompt in prepared.prompts)
    assert first is second and first.data.shape == (768, 768, 3)
    generated = answered(prepared, BOX, "A car.")
    boxes, caption = Finished(generated, parse(model, job, generated)).results
    assert (boxes.regions[0].box, caption.text) == ((20.1, 20.05, 100.1, 80.05), "A car.")


def test_a_blank_page_is_not_read_but_may_be_described(florence):
    model = model_at(florence)
    job = Job("m", (), tuple(map(model.tasks.call, ["ocr", "caption"])))
    prepared = prepare_tasks(model, job, Image.new("RGB", (200, 100), "white"), FRAME)
    assert [bool(prompt.ids) for prompt in prepared.prompts] == [False, True]


def test_a_chat_that_names_a_task_is_parsed_as_that_task(florence):
    model, job = model_at(florence), Job("m", (), chat=Chat.about_image("<OD>"))
    prepared = prepare_chat(model, job, [model.prompter.pixels(picture("red"))], [FRAME])
    assert parse(model, job, answered(prepared, BOX))[0].regions[0].label == "car"


@pytest.mark.parametrize(
    ("name", "raw", "blocks", "quick"),
    [
        ("florence", BOX, False, True),
        ("florence", BOX * 200, False, False),
        ("florence", BOX, True, False),
        ("docling", "a", False, False),
    ],
)
def test_only_short_and_simple_answers_are_parsed_in_the_ingress(
    florence, name, raw, blocks, quick
):
    model = model_at(florence if name == "florence" else DOCLING)
    job = Job("m", (), (model.tasks.call("ocr"),), blocks=blocks)
    generated = answered(prepare_tasks(model, job, picture("red"), FRAME), raw)
    assert is_quick(model, job, generated) == quick


def test_a_second_try_redoes_only_the_page_and_both_are_counted(florence):
    model, jobs = model_at(florence), []

    async def run(job):
        jobs.append(job)
        prepared = prepare_tasks(model, job, picture("red"), FRAME)
        raws, finish = (["whole"], "stop") if jobs[1:] else (["A car", "cut cut"], "length")
        generated = answered(prepared, *raws, finish=finish)
        return Finished(generated, parse(model, job, generated))

    calls = tuple(map(model.tasks.call, ["caption", "ocr"]))
    finished = asyncio.run(with_second_try(run, Job("m", (), calls)))
    assert [(r.text, r.partial) for r in finished.results] == [("A car", True), ("whole", False)]
    assert (jobs[1].calls, finished.generated.usage.completion_tokens) == (calls[1:], 2)


def test_a_document_keeps_its_order_and_its_ids_around_a_failed_page():
    model, page = ServedModel.resolve(ModelConfig(source=DOCLING, name="m")), Image.open(PAGE)
    pdf = pdf_of(page, Image.new("RGB", page.size, "white"), page, page)

    async def open_(data):
        return data, files.page_count(data, 9)

    async def run(job):
        (source,) = job.images
        await asyncio.sleep(0.03 - source.index / 100)  # so that the last page is read first
        if source.index == 2:
            raise ServeError("Why.")
        prepared = prepare_tasks(model, job, *files.page(source.document, source.index, 10**7))
        generated = answered(prepared, f"<picture>{PLACE}</picture>")
        return Finished(generated, parse(model, job, generated))

    counted = SimpleNamespace(pages=SimpleNamespace(inc=lambda *_: None))
    pipeline = SimpleNamespace(open=open_, run=run, limits=Limits())
    pipeline.chain = SimpleNamespace(catalog=Catalog([model]), metrics=counted)
    pipeline.rooms = {"m": SimpleNamespace(pages_in_flight=4)}

    async def pages():
        return [reply.pages[0] async for reply in read_document(pipeline, pdf, DocumentOptions())]

    assert [(p.index, p.status, [i.id for i in p.images]) for p in asyncio.run(pages())] == [
        (0, "ok", ["img-0.jpeg"]),
        (1, "blank", []),
        (2, "failed", []),
        (3, "ok", ["img-1.jpeg"]),
    ]


def test_a_model_is_sent_without_what_it_has_read():
    model = ServedModel.resolve(ModelConfig(source=DOCLING))
    assert model.prompter.encode("a") and len(sent := pickle.dumps(model)) < 5000
    assert pickle.loads(sent).spec.context == model.spec.context


def test_an_error_carries_the_stage_that_raised_it(monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(ServeError, "stage_here", "engine")
        sent = pickle.dumps(ServeError("Why."))
    assert (pickle.loads(sent).stage, ServeError("Why.").stage) == ("engine", "ingress")
