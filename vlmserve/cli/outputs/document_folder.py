"""`vlmserve ocr -o DIR`: a folder for each document, with its Markdown, JSON and pictures."""

import base64
import hashlib
import json
import os
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from vlmserve.cli.files import Input, write
from vlmserve.client.prediction import is_url
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.ocr import OcrReply

FORMAT = 1
_CLAIMING = threading.Lock()


@dataclass
class DocumentFolder:
    root: Path
    source: Input
    model: str | None  # as the user chose it

    @cached_property
    def stamp(self) -> dict[str, Any]:
        """What a rerun must find unchanged."""
        digest = None
        if not is_url(self.source.given):
            try:
                with Path(self.source.given).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise ServeError(f"{error.strerror}.", code="unreadable_file") from None
        return {"input": self.source.identity, "sha256": digest, "requested_model": self.model}

    @property
    def finished(self) -> bool:
        record = self._record(folder := self._find())
        pictures = [image["id"] for page in record.get("pages", ()) for image in page["images"]]
        return (
            bool(record.get("complete"))
            and (is_url(self.source.given) or os.access(self.source.given, os.R_OK))
            and self.stamp.items() <= record.items()
            and all((folder / name).exists() for name in (self._name(".md"), *pictures))
        )

    def save(self, replies: Iterable[OcrReply]) -> None:
        """Nothing of an earlier run is touched until the whole document has come."""
        stamp, pages, pictures = self.stamp, [], {}
        for reply in replies:
            pages += reply.pages
            for image in reply.pages[0].images:
                if not re.fullmatch(r"img-\d+\.jpeg", image.id):  # it becomes a file's name
                    raise ServeError(f"The server named a picture {image.id!r}.", 502)
                pictures[image.id] = base64.b64decode((image.image_base64 or ",").partition(",")[2])
                image.image_base64 = None
        with _CLAIMING:
            folder = self._find()
            old = self._record(folder).get("pages", ())
            self._write_record(folder, stamp | {"complete": False})
        for name, data in pictures.items():
            write(folder / name, data)
        for name in {image["id"] for page in old for image in page["images"]} - pictures.keys():
            (folder / Path(name).name).unlink(missing_ok=True)
        write(folder / self._name(".md"), ("\n\n".join(p.markdown for p in pages) + "\n").encode())
        complete = not any(page.status == "failed" for page in pages)
        whole = reply.model_copy(update={"pages": pages}).model_dump(mode="json")
        self._write_record(folder, stamp | {"complete": complete} | whole)

    def _find(self) -> Path:
        """Named after the input, with a digest of its path if that name is another's."""
        plain = self.root / self.source.name.with_suffix("")
        digest = hashlib.sha256(self.source.identity.encode(errors="replace")).hexdigest()[:10]
        marked = plain.with_name(f"{plain.name}-{digest}")
        mine = self._record(plain).get("input") == self.source.identity
        free = not plain.exists() and not marked.exists()
        return plain if mine or free else marked

    def _name(self, suffix: str) -> str:
        return self.source.name.stem + suffix

    def _record(self, folder: Path) -> dict[str, Any]:
        try:
            record = json.loads((folder / self._name(".json")).read_bytes())
        except (OSError, ValueError):
            return {}
        return record if isinstance(record, dict) else {}

    def _write_record(self, folder: Path, record: dict[str, Any]) -> None:
        text = json.dumps({"format": FORMAT} | record, ensure_ascii=False, indent=1)
        write(folder / self._name(".json"), text.encode(errors="backslashreplace"))
