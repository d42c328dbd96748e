"""The one error type."""

import difflib
from collections.abc import Iterable
from typing import Any


class ServeError(Exception):
    """A failure whose message names the cause and the fix. Any other exception is a bug."""

    stage_here = "ingress"  # of this process; each stage sets it as it starts

    def __init__(self, message: str, status: int = 400, code: str = "invalid_request") -> None:
        super().__init__(message, status, code)  # all three, so that it survives pickling
        self.message = message
        self.status = status
        self.code = code
        self.stage = self.stage_here  # where it arose, for the metrics

    def __str__(self) -> str:
        return self.message


def internal_error() -> ServeError:
    return ServeError("Internal error. The server's log has the cause.", 500, "internal_error")


def unavailable(message: str) -> ServeError:
    """A passing fault: the same request may well succeed later."""
    return ServeError(f"{message} Try again.", 503, "unavailable")


def over_limit(what: str, limit: str, value: int) -> ServeError:
    message = f"{what}; the limit is {value:,}. Send less, or raise limits.{limit} in the config."
    return ServeError(message, 413, "limit_exceeded")


def quote(text: str) -> str:
    """A caller's text, cut to fit in a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def closest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    by_case = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:80].casefold(), by_case, n=1, cutoff=cutoff)
    return by_case[matches[0]] if matches else None


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    names = list(dict.fromkeys(choices))
    guess = closest(word, names)
    hint = f" Did you mean {guess!r}?" if guess else ""
    return f"Unknown {kind} {quote(word)}.{hint} Use one of: {', '.join(names)}."


def explain(error: Any) -> str:
    """Pydantic's complaints by field, without the values, which can be whole images."""
    lines = []
    for problem in error.errors()[:5]:
        field = ".".join(str(part)[:80] for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        lines.append(f"{field}: {message}." if field else f"{message}.")
    return " ".join(lines)
