"""Florence-2's location tokens, read into boxes, quads and polygons.

The reader works on tokens, so printed text that merely spells `<loc_5>` never becomes a box.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from vlmserve.processors.messages import Token, text_of
from vlmserve.protocol.tasks import Region, Size

BINS = 1000
# In the order of their ids. "desciption" is spelled so in the model.
ADDED_TOKENS = (
    *("<od>", "</od>", "<ocr>", "</ocr>"),
    *(f"<loc_{n}>" for n in range(BINS)),
    *("<cap>", "</cap>", "<ncap>", "</ncap>", "<dcap>", "</dcap>", "<grounding>", "</grounding>"),
    *("<seg>", "</seg>", "<sep>", "<region_cap>", "</region_cap>", "<region_to_desciption>"),
    *("</region_to_desciption>", "<proposal>", "</proposal>", "<poly>", "</poly>", "<and>"),
)
_BIN = {f"<loc_{n}>".encode(): n for n in range(BINS)}
_MARKUP = {token.encode() for token in (*ADDED_TOKENS, "<pad>")}


@dataclass
class Run:
    """Words, and the locations that follow them: a row of boxes, or one instance's rings."""

    label: str = ""  # the words, or the last run's label if there are none
    words: list[Token] = field(default_factory=list)
    rings: list[list[Token]] = field(default_factory=lambda: [[]])
    polygon: bool = False
    cut: bool = False  # the answer was cut inside the last ring

    @property
    def started(self) -> bool:
        return self.polygon or any(self.rings)


def split(tokens: Iterable[Token], cut: bool) -> list[Run]:
    runs = [Run()]
    for token in tokens:
        run = runs[-1]
        if token.data in _BIN:
            run.rings[-1].append(token)
        elif token.data == b"<sep>":
            run.polygon = True
            run.rings.append([])
        elif token.data == b"<poly>":
            if run.started:
                runs.append(Run())
            runs[-1].polygon = True
        elif token.data == b"</poly>":
            runs.append(Run())
        elif token.data in _MARKUP:
            continue
        elif not run.started:
            run.words.append(token)
        elif token.data.strip():  # a mere space does not end a label's boxes
            runs.append(Run(words=[token]))
    runs[-1].cut = cut
    label = ""
    for run in runs:
        run.label = label = text_of(run.words).strip() or label
    return runs


def shapes(runs: Iterable[Run], size: Size, masks: bool) -> list[Region]:
    """Boxes and polygons. With `masks`, locations are a polygon even where no tag says so."""
    regions = []
    for run in runs:
        if masks or run.polygon:
            whole = run.rings[:-1] if run.cut else run.rings
            if rings := [ring[: len(ring) // 2 * 2] for ring in whole if len(ring) >= 6]:
                regions.append(_region(run.label, rings, size, polygon=True))
        else:
            regions += [_region(run.label, [box], size, polygon=False) for box in _groups(run, 4)]
    return regions


def quads(runs: Iterable[Run], size: Size) -> list[Region]:
    return [_region(r.label, [quad], size, polygon=True) for r in runs for quad in _groups(r, 8)]


def _groups(run: Run, length: int) -> Iterator[list[Token]]:
    """Whole groups of locations; leftovers are dropped."""
    for ring in run.rings:
        for end in range(length, len(ring) + 1, length):
            yield ring[end - length : end]


def _region(label: str, rings: Sequence[Sequence[Token]], size: Size, polygon: bool) -> Region:
    sides = size.width, size.height
    points = [
        [(_BIN[token.data] + 0.5) * sides[i % 2] / BINS for i, token in enumerate(ring)]
        for ring in rings
    ]
    xs = [x for ring in points for x in ring[0::2]]
    ys = [y for ring in points for y in ring[1::2]]
    logprobs = [token.logprob for ring in rings for token in ring if token.logprob is not None]
    return Region(
        label=label,
        box=(min(xs), min(ys), max(xs), max(ys)),  # also rights an inside-out box
        score=math.exp(fmean(logprobs)) if logprobs else None,
        polygons=points if polygon else None,
    )
