"""Token ids to text, by way of bytes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tokenizers import Tokenizer

from processors.messages import Token


def _byte_alphabet() -> dict[int, int]:
    """Byte-level BPE writes unprintable bytes as the characters from U+0100 up, in order."""
    unprintable = [*range(33), *range(127, 161), 173]
    return {256 + n: byte for n, byte in enumerate(unprintable)}


@dataclass(frozen=True)
class Vocabulary:
    pieces: dict[int, bytes]
    hidden: Collection[int]  # start and end tokens, which no answer shows

    @classmethod
    def of(cls, tokenizer: Tokenizer, hidden: Collection[int]) -> "Vocabulary":
        alphabet = _byte_alphabet()
        pieces = {
            id_: piece.translate(alphabet).encode("latin-1")
            for piece, id_ in tokenizer.get_vocab(with_added_tokens=False).items()
        }
        for id_, added in tokenizer.get_added_tokens_decoder().items():
            pieces[id_] = added.content.encode()
        return cls(pieces, hidden)

    def __getitem__(self, id_: int) -> bytes:
        # A model's output layer is often padded past its tokenizer.
        return self.pieces.get(id_, b"")


def text_of(tokens: Iterable[Token]) -> str:
    return b"".join(token.data for token in tokens).decode(errors="replace")
