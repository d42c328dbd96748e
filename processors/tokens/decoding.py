"""Token ids to text, by way of bytes: the one place where that is done."""

import codecs
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer

from vlmserve.processors.messages import Token

# Byte-level BPE writes the unprintable bytes as the characters from U+0100 up, in order.
_UNPRINTABLE = {256 + n: byte for n, byte in enumerate([*range(33), *range(127, 161), 173])}


@dataclass(frozen=True)
class Vocabulary:
    pieces: Mapping[int, bytes]
    hidden: Collection[int]  # start and end tokens, which no answer shows
    strips_first_space: bool = False  # SentencePiece puts one before the first word

    @classmethod
    def of(cls, tokenizer: Tokenizer, hidden: Collection[int]) -> "Vocabulary":
        decoder = json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else {}
        steps = {step.get("type"): step for step in decoder.get("decoders", [decoder])}
        to_bytes = _byte_level if "ByteLevel" in steps else _sentencepiece
        plain = tokenizer.get_vocab(with_added_tokens=False)
        added = tokenizer.get_added_tokens_decoder()
        pieces = {id_: to_bytes(piece) for piece, id_ in plain.items()}
        pieces |= {id_: token.content.encode() for id_, token in added.items()}
        prepends = steps.get("Metaspace", {}).get("prepend_scheme", "never") != "never"
        return cls(pieces, hidden, prepends or "Strip" in steps)

    def __getitem__(self, id_: int) -> bytes:
        # A model's output layer is often padded past its tokenizer.
        return self.pieces.get(id_, b"")

    def decode(self, ids: Iterable[int]) -> str:
        """All of the ids, start and end tokens included."""
        text = b"".join(self[id_] for id_ in ids).decode(errors="replace")
        return text.removeprefix(" ") if self.strips_first_space else text


def _byte_level(piece: str) -> bytes:
    try:
        return piece.translate(_UNPRINTABLE).encode("latin-1")
    except UnicodeEncodeError:  # a special token, written plainly
        return piece.encode()


def _sentencepiece(piece: str) -> bytes:
    if byte := re.fullmatch("<0x([0-9A-F]{2})>", piece):
        return bytes.fromhex(byte[1])
    return piece.replace("▁", " ").encode()


def readable(data: bytes) -> str:
    """One token as text, with \\xNN for the bytes that are only part of a character."""
    return data.decode(errors="backslashreplace")


class Transcript:
    """An answer as it is written. Joined, the bytes of its tokens are its text."""

    def __init__(self, vocabulary: Vocabulary, stops: Sequence[str] = (), keep_stop: bool = False):
        self.vocabulary = vocabulary
        self.stops = [stop.encode() for stop in stops]
        self.keep_stop = keep_stop
        self.tokens: list[Token] = []
        self.data = bytearray()
        self.stopped = False  # by a stop string
        self._released = 0

    def add(self, token: Token, may_stop: bool = True) -> None:
        if token.id in self.vocabulary.hidden:
            return
        if not self.tokens and self.vocabulary.strips_first_space:
            token = token._replace(data=token.data.removeprefix(b" "))
        known = len(self.data)
        self.tokens.append(token)
        self.data += token.data
        matches = [
            (start + len(stop), start)
            for stop in self.stops
            if may_stop and (start := self.data.find(stop, max(0, known - len(stop) + 1))) >= 0
        ]
        if matches:
            end, start = min(matches)
            self._truncate(end if self.keep_stop else start)
            self.stopped = True

    def release(self, final: bool) -> Sequence[Token]:
        """The new tokens that are safe to send: none ends inside a character or a stop string."""
        count, end = len(self.tokens), len(self.data)
        if not final:
            safe = end - max(map(self._begun, self.stops), default=0)
            while count > self._released and (end > safe or self._inside_character(end)):
                count -= 1
                end -= len(self.tokens[count].data)
        tokens, self._released = self.tokens[self._released : count], count
        return tokens

    def count_within(self, length: int) -> int:
        """How many tokens lie wholly within the first `length` bytes."""
        count, end = len(self.tokens), len(self.data)
        while end > length:
            count -= 1
            end -= len(self.tokens[count].data)
        return count

    def _truncate(self, length: int) -> None:
        count = self.count_within(length)
        whole = len(self.data) - sum(len(token.data) for token in self.tokens[count:])
        split = [t._replace(data=t.data[: length - whole]) for t in self.tokens[count : count + 1]]
        self.tokens[count:] = split if length > whole else []
        del self.data[length:]

    def _begun(self, stop: bytes) -> int:
        """How much of a stop string the text ends with."""
        return next((n for n in range(len(stop) - 1, 0, -1) if self.data.endswith(stop[:n])), 0)

    def _inside_character(self, end: int) -> bool:
        tail = self.data[max(0, end - 3) : end]
        return codecs.utf_8_decode(tail, "replace", False)[1] < len(tail)
