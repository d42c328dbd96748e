import json

import pytest

from tests.support import DOCLING, model_at, scripted
from vlmserve.processors.messages import Completion, Frame, text_of
from vlmserve.protocol.tasks import Size

FRAME = Frame(Size(width=500, height=500), plan=(500, 500))


@pytest.fixture(scope="module")
def models(dots, florence):
    return {"docling": model_at(DOCLING), "dots": model_at(dots), "florence": model_at(florence)}


def watch(model, task, raw):
    """As the engine does: how many bytes were written before a stop, and what is kept."""
    call, data = model.tasks.call(task), raw.encode()
    for end in range(200, len(data), 200):
        if (start := model.tasks.loop_start(call, data[:end], ended=False)) is not None:
            answer = Completion(call, scripted(data[:start].decode()), "repetition")
            return end, model.tasks.parse(call, answer, FRAME)
    return None, model.tasks.parse(call, Completion(call, scripted(raw), "stop"), FRAME)


def at(n):
    return f"<loc_10><loc_{n}><loc_90><loc_{n + 5}>"


def cell(n, text, category="Text"):
    return json.dumps({"bbox": [10, n, 90, n + 5], "category": category, "text": text})


GOOD = f"<text>{at(1)}one</text>\n<text>{at(9)}two</text>\n"
CELLS = f"[{cell(1, 'one')}, {cell(9, 'two')}, "
ROW = "<tr><td>1</td><td></td></tr>"


@pytest.mark.parametrize(
    ("name", "raw", "third"),
    [
        ("docling", GOOD + f"<text>{at(20)}f</text>\n" * 400, "f"),
        ("docling", GOOD + "".join(f"<text>{at(n)}f</text>\n" for n in range(20, 420)), "f"),
        ("docling", GOOD + "".join(f"<text>{at(20)}{n}.</text>\n" for n in range(400)), "0."),
        ("docling", GOOD + f"<text>{at(20)}It goes on" + " and on" * 2000, None),
        (
            "docling",
            GOOD + f"<otsl>{at(20)}<fcel>a<fcel>b<nl>" + "<ecel><ecel><nl>" * 900,
            "<table>",
        ),
        ("dots", CELLS + "".join(cell(n, "f") + ", " for n in range(20, 420)), "f"),
        ("dots", CELLS + cell(20, "<table><tr><td>a</td></tr>" + ROW * 900, "Table"), "<table>"),
    ],
    ids=["exact", "drifting", "counting", "words", "rows", "json drifting", "json rows"],
)
def test_a_loop_is_stopped_early_and_its_good_part_kept(models, name, raw, third):
    stopped_at, reading = watch(models[name], "layout", raw)
    assert stopped_at < 3500
    texts = [region.text for region in reading.regions]
    assert [*texts[:2], *(text[:7] for text in texts[2:])] == ["one", "two", *filter(None, [third])]


@pytest.mark.parametrize("columns", [1, 3, 24])
def test_thirty_equal_rows_come_through_whole(models, columns):
    otsl = f"<otsl>{at(1)}" + ("<fcel>n/a" * columns + "<nl>") * 30 + "</otsl>"
    rows = ("<tr>" + "<td>n/a</td>" * columns + "</tr>") * 30
    html = f"[{cell(1, f'<table>{rows}</table>', 'Table')}]"
    for name, raw in (("docling", otsl), ("dots", html)):
        stopped_at, reading = watch(models[name], "layout", raw)
        assert (stopped_at, reading.text.count("<tr>")) == (None, 30)


def test_many_like_things_in_different_places_are_no_loop(models):
    crowd = "".join(f"person{at(n)}" for n in range(200))
    assert watch(models["florence"], "detect", crowd)[0] is None
    boxes = json.dumps([{"bbox": [1, n, 9, n + 1], "category": "Text"} for n in range(200)])
    assert watch(models["dots"], "layout_only", boxes)[0] is None


def test_the_same_box_without_end_is_one_box(models):
    stopped_at, reading = watch(models["florence"], "detect", f"car{at(1)}" * 200)
    assert (bool(stopped_at), len(reading.regions)) == (True, 1)


def test_a_long_loop_is_found_when_the_context_is_full(models):
    model = models["dots"]
    paragraph = " ".join(f"word{n}" for n in range(200)) + "\n"
    text = text_of(scripted("Start. " + paragraph * 6)).encode()
    assert model.tasks.loop_start(model.tasks.call("ocr"), text, ended=False) is None
    assert model.tasks.loop_start(model.tasks.call("ocr"), text, ended=True) == len(
        "Start. " + paragraph
    )
