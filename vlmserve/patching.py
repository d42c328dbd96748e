"""The check that each patch to vLLM or Ray makes first."""

import inspect
from typing import Any


def relies_on(target: Any, *pieces: str) -> None:
    """Fail unless a library's function or module still has these pieces of source."""
    source = inspect.getsource(target)
    for piece in (piece for piece in pieces if piece not in source):
        raise RuntimeError(
            f"vlmserve relies on {piece!r} in {inspect.getsourcefile(inspect.unwrap(target))}, "
            "which has changed. Install the versions of vLLM and Ray that vlmserve pins."
        )
