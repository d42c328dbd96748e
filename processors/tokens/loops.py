"""Finds where an answer starts to repeat itself without end."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

PROBE = 24  # bytes of the tail that are looked for earlier on
SHORTEST = 1024  # bytes that the repeats must cover: dot leaders and empty cells cover fewer
REPEATS = 50  # real tables have runs of equal rows
REPEATS_IN_PLACE = 8  # but nothing is really at one place so many times
REPEATS_AT_END = 4  # and an answer that filled the whole context needs less proof


def find(text: bytes, coordinates: bytes, drifting: bool, ended: bool) -> int | None:
    """The offset at which the first repeat starts, if the text ends in a loop.

    With `drifting`, elements that differ only in their coordinates count as repeats.
    """
    usual = REPEATS_AT_END if ended else REPEATS
    places = list(re.finditer(coordinates, text))
    start = _repeat(text, usual, min(usual, REPEATS_IN_PLACE), coordinates)
    if drifting:
        masked = _repeat(re.sub(coordinates, b"\0", text), usual, usual, coordinates)
        start = (_stuck(places) or start) if masked is None else _unmasked(masked, places)
    if start is None:
        return None
    # The repeat may start within the last good element, if that ends like the one before it.
    return next((place.start() for place in places if place.start() >= start), start)


def _stuck(places: Sequence[re.Match[bytes]]) -> int | None:
    """Where elements begin to pile up in one place, whatever their text."""
    pile = list(takewhile(lambda place: place[0] == places[-2][0], reversed(places[:-1])))
    return pile[-2].start() if len(pile) >= REPEATS_IN_PLACE else None


def _repeat(text: bytes, repeats: int, repeats_in_place: int, coordinates: bytes) -> int | None:
    probe, end = text[-PROBE:], len(text) - 1
    earliest = max(0, len(text) - PROBE - len(text) // repeats_in_place)
    while len(text) >= SHORTEST and (found := text.rfind(probe, earliest, end)) >= 0:
        period, end = len(text) - PROBE - found, found + PROBE - 1
        in_place = re.search(coordinates, text[-2 * period :])
        span = max(SHORTEST, period * (repeats_in_place if in_place else repeats))
        if span <= len(text) and text[-span:-period] == text[period - span :]:
            values = np.frombuffer(text, np.uint8)
            differences = np.flatnonzero(values[:-period] != values[period:])
            return period + (int(differences[-1]) + 1 if len(differences) else 0)
    return None


def _unmasked(offset: int, places: Sequence[re.Match[bytes]]) -> int:
    for match in places:
        if match.start() >= offset:
            break
        offset += len(match[0]) - 1
    return offset
