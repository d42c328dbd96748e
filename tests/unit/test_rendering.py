import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmserve.processors.pages.rendering import to_html


@pytest.mark.parametrize(
    ("markdown", "part"),
    [
        ("# a &lt;b>", "<h1>a &lt;b&gt;</h1>"),
        ('<table><tr><td colspan="2">a</td></tr></table>', '<td colspan="2">a</td>'),
        ("![img-0.jpeg](img-0.jpeg)", '<img alt="img-0.jpeg">'),
        ("$5 or $6", "$5 or $6"),
        ("$a_1 * b_2 * c$", "<msub><mi>b</mi><mn>2</mn></msub>"),
        ("$$\n\\alpha < 1\n$$", "<mi>α</mi><mo>&lt;</mo>"),
        ("$\\text{<b>}$", "<mtext>&lt;b&gt;</mtext>"),
        ("$a^b^c$", "<code>a^b^c</code>"),
        ("$\\def\\a{\\a\\a}\\a$", "<code>\\def"),
    ],
)
def test_what_is_shown(markdown, part):
    assert part in to_html(markdown)


PIECES = ["<script>", "<img src=x onerror=a>", "<a href=x>", "<p style=a id=b>", "<svg>", "<math>"]
PIECES += ["![a](x)", "[a](x)", "\\href{x}{a}", "\\text{", "}", "$", "$$", "`", "\n", "<", '"']


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_nothing_acts_or_is_fetched(markdown):
    tags = re.findall(r"<[^<>]*>", re.sub(r'alt="[^"]*"', "", to_html(markdown)))
    assert not [t for t in tags if re.search(r"<(script|svg|a)\b| (src|href|on\w+|style|id)=", t)]
