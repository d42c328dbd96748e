"""The JSON Lines that `vlmserve run` writes, indexed on disk so that a rerun can skip."""

import fcntl
import json
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, Self

from vlmserve.protocol.errors import ServeError

FORMAT = 1
Record = dict[str, Any]
_START = b'{"format": '


class Records:
    """Only ever appended to. For one input and settings, the last record counts."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.stack = ExitStack()

    def __enter__(self) -> Self:
        self.index = self.stack.enter_context(closing(sqlite3.connect("")))  # a temporary file
        self.index.execute("CREATE TABLE last (input BLOB PRIMARY KEY, version, ok, offset)")
        self.file: IO[bytes] = sys.stdout.buffer
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.file = self.stack.enter_context(self.path.open("a+b"))
            try:
                fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                why = f"Another run is writing {self.path}. Wait for it to end."
                raise ServeError(why) from None
            self.file.seek(0)
            if not _START.startswith(self.file.read(len(_START))):
                raise ServeError(f"{self.path} is not a file that vlmserve wrote. Choose another.")
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def load(self, settings: str) -> None:
        """Index the earlier records that were made with these settings."""
        if not self.path:
            return
        offset = self.file.seek(0)
        for number, line in enumerate(self.file, 1):
            try:
                record = json.loads(line)
            except ValueError:
                if line.endswith(b"\n"):
                    why = f"Line {number} of {self.path} is not JSON. Delete it."
                    raise ServeError(why) from None
                self.file.truncate(offset)  # the last run was killed while it wrote this
                break
            if record.get("settings") == settings:
                self._note(record, offset)
            offset += len(line)
            if not line.endswith(b"\n"):
                self.file.write(b"\n")

    def succeeded(self, identity: str, version: str | None) -> bool:
        query = "SELECT 1 FROM last WHERE input = ? AND version IS ? AND ok"
        return bool(self.index.execute(query, (_key(identity), version)).fetchone())

    def add(self, record: Record) -> None:
        if self.path:
            self._note(record, self.file.seek(0, 2))
        # A file name need not be valid Unicode; escaped, it still reads back the same.
        line = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
        self.file.write(line + b"\n")
        self.file.flush()

    def latest(self) -> Iterator[Record]:
        """Each input's last record, in the order of the inputs' names."""
        for (offset,) in self.index.execute("SELECT offset FROM last ORDER BY input"):
            self.file.seek(offset)
            yield json.loads(self.file.readline())

    def _note(self, record: Record, offset: int) -> None:
        row = _key(record["input"]), record["version"], "error" not in record, offset
        self.index.execute("REPLACE INTO last VALUES (?, ?, ?, ?)", row)


def _key(identity: str) -> bytes:
    return identity.encode(errors="surrogatepass")
