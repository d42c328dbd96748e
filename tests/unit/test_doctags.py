import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmserve.processors.families.docling import doctags
from vlmserve.processors.pages.blocks import markdown_of
from vlmserve.protocol.tasks import Size

SIZE = Size(width=1000, height=2000)
AT = "<loc_10><loc_20><loc_250><loc_500>"


def read(tags, cut=False):
    blocks, understood = doctags.read(tags.replace("@", AT), SIZE, cut)
    assert understood
    return blocks


@pytest.mark.parametrize(
    ("tags", "markdown"),
    [
        ("<title>@A</title>\n<section_header_level_2>@B</section_header_level_2>", "# A\n\n### B"),
        ("<text>@R&D: a < b, snake_case</text>", "R&D: a < b, snake_case"),
        ("<text>@<script>x</script></text>", "&lt;script>x&lt;/script>"),
        ("<text>@# of items</text>", "\\# of items"),
        ("<code>@<_C++_>vector<int> a;</code>", "```c++\nvector<int> a;\n```"),
        ("<formula>@\\frac{a}{b} > 0</formula>", "$$\n\\frac{a}{b} > 0\n$$"),
        (
            "<ordered_list><list_item>@a</list_item><list_item>@b</list_item></ordered_list>",
            "1. a\n2. b",
        ),
        ("<unordered_list><list_item>@· a</list_item><list_item>@2. b</list_item>", "- a\n2. b"),
        ("<checkbox_selected>@Yes</checkbox_selected>", "- [x] Yes"),
        ("<text>@never closed<text>@next</text>", "never closed\n\nnext"),
        ("<paragraph>@a tag that docling-core skips</paragraph>", "a tag that docling-core skips"),
        ("<picture>@<logo><caption>@Figure 1</caption></picture>", "<!-- picture -->\n\nFigure 1"),
        (
            "<otsl>@<ched>A<lcel><nl><fcel>1 < 2<fcel><nl></otsl>",
            '<table><tr><th colspan="2">A</th></tr><tr><td>1 &lt; 2</td><td></td></tr></table>',
        ),
    ],
)
def test_markdown(tags, markdown):
    assert markdown_of(read(f"<doctag>{tags}</doctag>")) == markdown


def test_boxes_are_in_original_pixels_ordered_and_inside():
    tags = "<list_item>@a</list_item><picture><loc_600><loc_9><loc_5><loc_9></picture>"
    boxes = [(block.label, block.box) for block in read(tags)]
    assert boxes == [("list_item", (20, 80, 500, 2000)), ("picture", (10, 36, 1000, 36))]


def test_a_cut_table_keeps_its_whole_rows():
    (table,) = read("<otsl>@<fcel>a<fcel>b<nl><fcel>c<fcel>d is cu", cut=True)
    assert table.text == "<table><tr><td>a</td><td>b</td></tr></table>"


def test_a_broken_table_keeps_its_words_and_the_rest_of_the_page():
    tags = "<otsl>@<fcel>a<fcel>b<nl><fcel>c<ucel><nl><fcel>d<nl></otsl><text>@after</text>"
    blocks, _ = doctags.read(tags.replace("@", AT), SIZE, cut=False)
    assert re.findall(r"\b(?:[a-d]|after)\b", markdown_of(blocks)) == ["a", "b", "c", "d", "after"]


@pytest.mark.parametrize("name", ["barchart", "doc_with_kv", "page_with_pic"])
def test_real_pages_lose_no_word(data, name):
    tags = (data / f"doctags/{name}.dt").read_text()
    blocks = read(tags)
    words = set(re.findall(r"\w+", re.sub(r"<[^>]*>|^Assistant", " ", tags)))
    assert words <= set(re.findall(r"\w+", markdown_of(blocks)))
    assert all(block.box for block in blocks)


TAGS = """text title otsl picture chart caption footnote code formula list_item ordered_list
    key_value_region key_1"""
PIECES = [f"<{end}{tag}>" for tag in TAGS.split() for end in ("", "/")]
PIECES += [
    "<fcel>",
    "<ecel>",
    "<lcel>",
    "<ucel>",
    "<xcel>",
    "<nl>",
    AT,
    "<loc_7>",
    "word",
    "<",
    "\n",
]


@given(st.lists(st.sampled_from(PIECES), max_size=40), st.booleans())
def test_any_answer_parses_with_boxes_inside_the_page(pieces, cut):
    for block in doctags.read("".join(pieces), SIZE, cut)[0]:
        x1, y1, x2, y2 = block.box or (0, 0, 0, 0)
        assert 0 <= x1 <= x2 <= SIZE.width and 0 <= y1 <= y2 <= SIZE.height


def test_every_cut_keeps_the_elements_before_it():
    elements = [
        "<title>@A</title>",
        "<list_item>@b</list_item>",
        "<picture>@</picture>",
        "<text>@c</text>",
    ]
    whole = read("".join(elements))
    pieces = re.findall(r"<\S+?>|.", "".join(elements).replace("@", AT))
    for end in range(len(pieces) + 1):
        kept = "".join(pieces[:end])
        assert read(kept, cut=True) == whole[: kept.count("</")]
