import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import model_at, scripted
from vlmserve.processors.families.florence.family import FLORENCE
from vlmserve.processors.families.florence.tasks import TASKS
from vlmserve.processors.messages import Completion, Frame, TaskCall, Token
from vlmserve.protocol.tasks import Size

SIZE = Size(width=200, height=100)
BY_TOKEN = {task.token: task for task in TASKS}


def locs(raw):
    """`[1 2]` stands for <loc_1><loc_2>."""
    return re.sub(r"\[([\d ]+)\]", lambda m: "".join(f"<loc_{n}>" for n in m[1].split()), raw)


@pytest.fixture(scope="module")
def read(florence):
    model = model_at(florence)
    assert model.family is FLORENCE

    def read(task, raw, size=SIZE, finish="stop"):
        tokens = scripted(locs(raw)) if isinstance(raw, str) else raw
        return model.tasks.parse(
            TaskCall(BY_TOKEN[task], task), Completion(None, tokens, finish), Frame(size)
        )

    return read


def labelled(reading):
    return [(region.label, region.box) for region in reading.regions]


BOX, PIXELS = "[100 200 500 800]", (20.1, 20.05, 100.1, 80.05)


@pytest.mark.parametrize(
    ("raw", "labels"),
    [
        (f"café{BOX}猫{BOX}{BOX}", ["café", "猫", "猫"]),
        (f"two\nlines{BOX}", ["two\nlines"]),
        (f"a < b{BOX} {BOX}", ["a < b", "a < b"]),
        (f"car{BOX}[1 2 3]bus{BOX}[7]", ["car", "bus"]),
        (f"car[1 2]oops[3 4]bus{BOX}trailing", ["bus"]),
        ("car[500 800 100 200]", ["car"]),
        ("nothing here", []),
    ],
)
def test_boxes(read, raw, labels):
    assert labelled(read("<OD>", raw)) == [(label, PIXELS) for label in labels]


def test_stray_text_is_no_label_for_a_proposal(read):
    assert labelled(read("<REGION_PROPOSAL>", f"ualoks{BOX}")) == [("", PIXELS)]


def test_printed_text_that_spells_a_location_is_no_box(read):
    spelled = [Token(9, bytes([byte])) for byte in locs(BOX).encode()]
    reading = read("<OCR>", spelled)
    assert (reading.text, reading.regions) == (locs(BOX), [])


def test_scores_follow_the_locations_logprobs(read):
    tokens = scripted("a", -9.0) + scripted(locs(BOX), -0.1) + scripted(locs(BOX), -2.0)
    scores = [region.score for region in read("<OD>", tokens).regions]
    assert scores == pytest.approx([math.exp(-0.1), math.exp(-2)])


RING = "[100 200 500 200 500 800]"
POINTS = [20.1, 20.05, 100.1, 20.05, 100.1, 80.05]


@pytest.mark.parametrize(
    ("raw", "finish", "instances"),
    [
        (f"{RING}<sep>{RING}[5]", "stop", [[POINTS, POINTS]]),
        (f"<poly>{RING}</poly><poly>{RING}<sep>[1 2 3 4]</poly>", "stop", [[POINTS], [POINTS]]),
        (f"{RING}<sep>{RING}", "length", [[POINTS]]),
        (f"<poly>{RING}</poly>", "length", [[POINTS]]),
    ],
)
def test_masks(read, raw, finish, instances):
    regions = read("<REGION_TO_SEGMENTATION>", raw, finish=finish).regions
    assert [region.polygons for region in regions] == instances
    assert {region.box for region in regions} == {PIXELS}


def test_a_polygon_does_not_discard_the_boxes(read):
    regions = read("<OPEN_VOCABULARY_DETECTION>", f"a{BOX}b<poly>{RING}</poly>c{BOX}").regions
    assert [(r.label, r.polygons) for r in regions] == [("a", None), ("b", [POINTS]), ("c", None)]


def test_a_region_task_gives_text_and_its_box(read):
    reading = read("<REGION_TO_CATEGORY>", f"car{BOX}")
    assert (reading.text, labelled(reading)) == ("car", [("car", PIXELS)])


def test_real_outputs(read, data):
    for case in json.loads((data / "vectors.json").read_text())["florence_raw"]:
        regions = read(case["task"], case["raw"]).regions
        runs = re.findall(r"(?:<loc_\d+>)+", case["raw"])
        assert len(regions) == sum(run.count("<") // 4 for run in runs) > 0
        assert all("<" not in region.label for region in regions)


PIECES = st.sampled_from(["<sep>", "<poly>", "</poly>", "<od>", "é", " ", "a", "<", "\n"])
LOCATIONS = st.integers(0, 999).map("<loc_{}>".format)


@given(st.lists(PIECES | LOCATIONS | LOCATIONS, max_size=60), st.sampled_from(sorted(BY_TOKEN)))
def test_any_answer_parses_and_no_box_is_invented(read, pieces, task):
    raw = "".join(pieces)
    written = {int(n) for n in re.findall(r"<loc_(\d+)>", raw)}
    regions = read(task, raw, Size(width=1000, height=1000)).regions
    assert len(regions) <= raw.count("<loc_") // 4
    for x1, y1, x2, y2 in (region.box for region in regions):
        assert x1 <= x2 and y1 <= y2
        assert {int(x1), int(y1), int(x2), int(y2)} <= written


@given(
    st.lists(st.tuples(st.text("ab猫<", min_size=1), st.lists(LOCATIONS, min_size=4, max_size=4))),
    st.data(),
)
def test_a_cut_answer_keeps_every_whole_box(read, objects, data):
    tokens = [token for label, box in objects for token in scripted(label + "".join(box))]
    kept = tokens[: data.draw(st.integers(0, len(tokens)))]
    whole = sum(token.data.startswith(b"<loc_") for token in kept) // 4
    assert read("<OD>", kept, finish="length").regions == read("<OD>", tokens).regions[:whole]
