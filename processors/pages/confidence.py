"""The model's confidence in each word of a page."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean

from vlmserve.processors.messages import Block, Token
from vlmserve.processors.pages import tables

REACH = 400  # bytes to look ahead for a word, so that a rewritten one cannot skip the page


def with_words(blocks: Sequence[Block], tokens: Sequence[Token], markup: bytes) -> list[Block]:
    """Find each block's words in the answer, and score them by the tokens that spell them."""
    answer = b"".join(token.data for token in tokens)
    text = re.sub(markup, lambda match: b" " * len(match[0]), answer)
    ends = list(accumulate(len(token.data) for token in tokens))
    scored, at = [], 0
    for block in blocks:
        words: list[tuple[str, float]] = []
        plain = tables.plain_text(block.text) if block.label == "table" else block.text
        for word in plain.split():
            data = word.encode()
            start = text.find(data, at, at + len(data) + REACH if words else None)
            if start < 0 and not words:  # a caption can come before the table that holds it
                start = text.find(data)
            if start >= 0:
                at = start + len(data)
                spelling = tokens[bisect_right(ends, start) : bisect_left(ends, at) + 1]
                words.append((word, math.exp(fmean(token.logprob or 0 for token in spelling))))
        scored.append(replace(block, words=words))
    return scored
