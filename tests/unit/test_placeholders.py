import pytest

from vlmserve.processors.messages import IMAGE_PART, Chat
from vlmserve.processors.tokens.placeholders import settle
from vlmserve.protocol.errors import ServeError


def chat(*turns):
    """In a turn, "*" is an image part and "@" a typed placeholder."""
    parts = [
        [IMAGE_PART if p == "*" else {"type": "text", "text": p} for p in turn] for turn in turns
    ]
    return Chat([{"role": "user", "content": content} for content in parts])


@pytest.mark.parametrize(
    ("given", "settled"),
    [
        ([["*", "a"]], [["*", "a"]]),
        ([["*", "@a"]], [["*", "a"]]),
        ([["*", "*", "is @ like @?"]], [["is ", "*", " like ", "*", "?"]]),
        ([["*", "*", "and @"]], [["*", "and ", "*"]]),
        ([["*", "a"], ["*", "b@"]], [["*", "a"], ["b", "*"]]),
        ([["*", "a"], ["b@"]], [["a"], ["b", "*"]]),
    ],
)
def test_typed_placeholders_are_used_in_order_and_never_doubled(given, settled):
    assert settle(chat(*given), "@") == chat(*settled)


def test_more_placeholders_than_images():
    with pytest.raises(ServeError, match=r"3 image placeholders.* 1 images"):
        settle(chat(["*", "@@"], ["@"]), "@")
