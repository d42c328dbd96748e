"""Finding the command line's inputs, and writing its outputs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from vlmserve.client.prediction import is_url

IMAGES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".gif",
    ".bmp",
    ".avif",
    ".heic",
    ".heif",
}


@dataclass(frozen=True)
class Input:
    given: str  # a path or a URL
    name: Path  # relative: its place below the folder that was named, or else its last part

    @property
    def identity(self) -> str:
        return self.given if is_url(self.given) else str(Path(self.given).absolute())


def find(
    paths: Iterable[str], suffixes: set[str], skip: Iterable[Path | None] = ()
) -> Iterator[Input]:
    """Each file or URL, and each folder's files with these suffixes, but none below `skip`."""
    outputs = {folder.resolve() for folder in skip if folder}
    for given in paths:
        if is_url(given) or not Path(given).is_dir():
            last = Path(given.partition("?")[0] if is_url(given) else given).name
            yield Input(given, Path(last.lstrip(".")[-100:] or "document"))
            continue
        for folder, folders, names in os.walk(given):
            below = (name for name in folders if Path(folder, name).resolve() not in outputs)
            folders[:] = sorted(name for name in below if not name.startswith("."))
            for name in sorted(names):
                if not name.startswith(".") and Path(name).suffix.lower() in suffixes:
                    path = Path(folder, name)
                    yield Input(str(path), path.relative_to(given))


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears under its name only when it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[-200:]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    with atomic(path) as file:
        file.write(data)
