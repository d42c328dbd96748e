"""The one rule for image placeholders: typed ones are used in order, and never doubled."""

import re
from dataclasses import replace
from typing import Any

from vlmserve.processors.messages import IMAGE_PART, Chat
from vlmserve.protocol.errors import ServeError


def settle(chat: Chat, pattern: str) -> Chat:
    """The conversation with each typed placeholder replaced by one of its image parts."""
    count = sum(len(re.findall(pattern, text)) for text in chat.texts) if pattern else 0
    images = sum(message["content"].count(IMAGE_PART) for message in chat.messages)
    if count > images:
        raise ServeError(
            f"The text has {count} image placeholders, but the request has {images} images. "
            "Remove the placeholders: each image gets its own."
        )
    if not count:
        return chat
    # None marks a typed placeholder, until the image part that it stands for has been removed.
    contents = [_split(message["content"], pattern) for message in chat.messages]
    unmatched = sum(p.count(None) - _drop_images(p, p.count(None)) for p in contents)
    for parts in contents:
        unmatched -= _drop_images(parts, unmatched)
    messages = [
        {**message, "content": [part or IMAGE_PART for part in parts]}
        for message, parts in zip(chat.messages, contents, strict=True)
    ]
    return replace(chat, messages=messages)


def _split(parts: list[Any], pattern: str) -> list[Any]:
    found: list[Any] = []
    for part in parts:
        if part == IMAGE_PART:
            found.append(part)
            continue
        for number, text in enumerate(re.split(pattern, part["text"])):
            found += [None] * bool(number) + [{"type": "text", "text": text}] * bool(text)
    return found


def _drop_images(parts: list[Any], most: int) -> int:
    places = [n for n, part in enumerate(parts) if part == IMAGE_PART][::-1][:most]
    for place in places:
        del parts[place]
    return len(places)
