import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers import Qwen2VLImageProcessor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from tests.support import PAGE, model_at
from tests.support.dots import IMAGE_SETTINGS
from vlmserve.processors.families.dots import layout_json
from vlmserve.processors.families.dots.family import LAYOUT, MAX_PIXELS, MIN_PIXELS, resized
from vlmserve.processors.messages import Chat
from vlmserve.processors.pages import tables
from vlmserve.processors.pages.blocks import markdown_of
from vlmserve.protocol.tasks import Size
from vlmserve_models.dots_ocr import patches_of
from vlmserve_models.inputs.pixels import Normalize

SIZE = Size(width=500, height=238)
CELLS = [
    {"bbox": [0, 0, 504, 20], "category": "Section-header", "text": "Q&A {1}"},
    {"bbox": [0, 20, 252, 112], "category": "Picture"},
    {"bbox": [0, 112, 252, 140], "category": "Formula", "text": "$$\\frac{a}{b}$$"},
    {"bbox": [252, 196, 504, 224], "category": "Text", "text": 'She said "}]", 猫.'},
]
ANSWER = json.dumps(CELLS, ensure_ascii=False)


@pytest.fixture(scope="module")
def model(dots):
    return model_at(dots)


def read(answer, cut=False):
    return layout_json.read(answer, (504, 224), SIZE, cut)


def test_markdown_and_boxes_in_original_pixels(model):
    assert model.prompter.pixels(Image.new("RGB", (500, 238))).plan == (504, 224)
    blocks, understood = read(ANSWER)
    assert understood
    assert (
        markdown_of(blocks)
        == '## Q&A {1}\n\n<!-- picture -->\n\n$$\n\\frac{a}{b}\n$$\n\nShe said "}]", 猫.'
    )
    assert blocks[-1].box == (250, 208.25, 500, 238)
    assert model.tasks.write_region(blocks[-1].box, SIZE) == "[252, 196, 504, 224]"


@pytest.mark.parametrize(
    "wrapped",
    ["```json\n@\n```", 'Here it is: {"layout": @}. Done.', "[@"],
)
def test_a_wrapped_answer_reads_the_same(wrapped):
    assert read(wrapped.replace("@", ANSWER)) == read(ANSWER)


def test_every_cut_keeps_the_elements_before_it():
    whole = read(ANSWER)[0]
    ends = [len(json.dumps(CELLS[: n + 1], ensure_ascii=False)) - 1 for n in range(len(CELLS))]
    for end in range(len(ANSWER) + 1):
        assert read(ANSWER[:end], cut=True) == (whole[: sum(end >= e for e in ends)], True)


def test_a_broken_element_costs_no_other():
    blocks, understood = read(ANSWER.replace('"Picture"', "Picture"))
    assert ([block.label for block in blocks], understood) == (
        ["section_header", "formula", "text"],
        False,
    )


def test_unescaped_latex_and_line_breaks_are_forgiven():
    (block,), understood = read(
        '[{"bbox": [1, 2, 3, 4], "category": "Text", "text": "$\\alpha$\nb"}]'
    )
    assert (block.text, understood) == ("$\\alpha$\nb", True)


def test_an_answer_that_is_no_layout_keeps_its_text_and_says_so():
    (block,), understood = read("Just words.")
    assert (block.markdown, block.box, understood) == ("Just words.", None, False)
    assert read("[]") == ([], True)


def test_tables_keep_only_their_structure():
    table = tables.clean(
        '<table border=1>\n<tr><th rowspan="2" onclick="x()">a|b</th>'
        "<td colspan=2>R&D<sup>1</sup></td></tr>"
        "<tr><td><script>x</script></td><td>1 < 2</td></tr>"
    )
    assert table == (
        '<table><tr><th rowspan="2">a|b</th><td colspan="2">R&amp;D<sup>1</sup></td></tr>'
        "<tr><td>&lt;script&gt;x&lt;/script&gt;</td><td>1 &lt; 2</td></tr></table>"
    )
    assert tables.to_markdown(table).splitlines() == [
        "| a\\|b | R&D1 |  |",
        "| --- | --- | --- |",
        "|  | &lt;script>x&lt;/script> | 1 < 2 |",
    ]


VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.text("a<>/tr$\\\ud800"), st.lists, max_leaves=6
)
CATEGORIES = st.sampled_from(["Table", "Formula", "Title"]) | VALUES
ELEMENTS = st.fixed_dictionaries(
    {},
    optional={
        "bbox": VALUES | st.tuples(*[st.integers()] * 4),
        "category": CATEGORIES,
        "text": VALUES,
    },
)


@given(st.lists(ELEMENTS, max_size=4), st.integers(0, 400), st.booleans())
def test_any_answer_parses_with_boxes_inside_the_page(elements, end, cut):
    for block in read(json.dumps(elements)[:end], cut)[0]:
        x1, y1, x2, y2 = block.box or (0, 0, 0, 0)
        assert 0 <= x1 <= x2 <= SIZE.width and 0 <= y1 <= y2 <= SIZE.height
        assert (block.markdown + block.label).encode()


@given(st.integers(45, 9000), st.integers(45, 9000))
def test_sizes_are_those_that_clients_assume(width, height):
    theirs = smart_resize(height, width, 28, MIN_PIXELS, MAX_PIXELS)
    assert resized((width, height), MIN_PIXELS, MAX_PIXELS) == theirs[::-1]


@pytest.mark.parametrize(
    ("size", "plan"),
    [
        ((1654, 2339), (1652, 2352)),
        ((1700, 2200), (1708, 2212)),
        ((6000, 8000), (1932, 2576)),
        ((1, 900_000), (28, 178_556)),
    ],
)
def test_the_budget_admits_pages_unshrunk_and_bounds_the_rest(model, size, plan):
    assert resized(size, MIN_PIXELS, model.spec.budget) == plan


@pytest.mark.parametrize("size", [(500, 238), (1240, 900), (26, 28), (690, 695)], ids=str)
def test_patches_agree_with_transformers(model, size):
    grey = Image.open(PAGE).resize(size)
    image = Image.merge("RGB", [grey, grey.rotate(180), Image.linear_gradient("L").resize(size)])
    pixels = model.prompter.pixels(image)
    ours = Normalize(IMAGE_SETTINGS)(
        patches_of(torch.tensor(pixels.data), pixels.plan), torch.float32
    )
    theirs = Qwen2VLImageProcessor(**IMAGE_SETTINGS)(image).pixel_values
    assert np.abs(ours.flatten(1).numpy() - np.asarray(theirs)).max() < 2.1 / 255 / 0.26


def test_turns_are_framed_as_the_model_was_trained(model):
    def framed(*turns):
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}]} for role, text in turns
        ]
        return model.spec.vocabulary.decode(model.prompter.build(Chat(messages), []).ids)

    assert framed(("system", "s"), ("user", "a"), ("assistant", "b"), ("user", "c")) == (
        "<|system|>s<|endofsystem|>\n<|user|>a<|endofuser|><|assistant|>b<|endofassistant|>"
        "<|user|>c<|endofuser|><|assistant|>"
    )
    assert framed(("user", "a"), ("assistant", "[")) == "<|user|>a<|endofuser|><|assistant|>["


def test_the_real_page_has_the_size_and_prompt_that_vllm_reported(model, data):
    real = json.loads((data / "vectors.json").read_text())["dots_ocr"]
    pixels = model.prompter.pixels(Image.open(data / real["image"]))
    assert list(pixels.plan) == real["resized"]
    ids = model.prompter.build(Chat.about_image(LAYOUT), [pixels]).ids
    # Stock vLLM adds a line break after the image, which the makers' own client avoids.
    assert len(ids) + 1 == real["prompt_tokens_reported_by_vllm"]
