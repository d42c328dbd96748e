"""Holds a request's sampling to what vLLM's workers take. Past that they crash, not refuse."""

from collections.abc import Callable, Sequence

from vlmserve.processors.messages import Prompt, Sampling
from vlmserve.protocol.errors import ServeError

BAD_WORD_TOKENS = 1024  # the GPU worker's limit, kept on every device so that all behave alike


def bad_word_ids(words: Sequence[str], encode: Callable[[str], list[int]]) -> list[list[int]]:
    """Made here, since the engine's own tokenizer may lack tokens that the family adds."""
    found = []
    for word in map(str.lstrip, words):
        first, later = encode(word), encode(f" {word}")
        if not first:
            raise ServeError("`bad_words` has an entry that makes no token. Leave it out.")
        # As in vLLM, the form after a space counts only if the space joins its first token.
        found += [first, later] if len(later) == len(first) and later[0] != first[0] else [first]
    if (count := sum(map(len, found))) > BAD_WORD_TOKENS:
        raise ServeError(
            f"`bad_words` make {count:,} tokens, with and without a space before each; the limit "
            f"is {BAD_WORD_TOKENS:,}. Send fewer or shorter ones."
        )
    return found


def check_tokens(prompt: Prompt, sampling: Sampling, model_words: int | None) -> None:
    """A tokenizer may have more tokens than its model, and vLLM checks only against the first."""
    # The ids that vLLM's renderer puts in an image's place are never looked up.
    typed = [*sampling["bad_word_ids"], () if prompt.rendered else prompt.ids]
    if model_words and (last := max(max(ids, default=0) for ids in typed)) >= model_words:
        raise ServeError(
            f"The text or `bad_words` has the token {last}, which only the tokenizer knows: the "
            f"model's end at {model_words - 1}. Leave that special token out."
        )
    banned = {ids[0] for ids in sampling["bad_word_ids"] if len(ids) == 1}
    if "allowed_token_ids" in sampling and banned >= set(sampling["allowed_token_ids"]):
        raise ServeError("`bad_words` bans all of `allowed_token_ids`. Leave one token free.")
