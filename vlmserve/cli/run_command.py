"""The work of `vlmserve run`, in memory that does not grow with the number of images."""

import hashlib
import io
import itertools
import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from vlmserve.cli import files
from vlmserve.cli.files import Input
from vlmserve.cli.outputs import coco
from vlmserve.cli.outputs.records import FORMAT, Record, Records
from vlmserve.cli.session import Target, console, progress
from vlmserve.client.clients import Client
from vlmserve.client.prediction import Prediction, is_url
from vlmserve.ordered import in_order
from vlmserve.protocol.errors import ServeError, unknown

# These would fail every image alike.
FATAL = {
    "unknown_task",
    "model_not_found",
    "invalid_api_key",
    "key_required",
    "unreachable",
    "bad_task",
}


@dataclass(frozen=True)
class Labelling:
    tasks: list[str]
    text: str | None
    region: list[float] | None
    concurrency: int
    output: Path | None
    draw: Path | None
    coco: Path | None

    def run(self, paths: Iterable[str], target: Target) -> bool:
        """Whether every image was labelled."""
        Image.MAX_IMAGE_PIXELS = None  # only images that the service has taken are opened here
        inputs = files.find(paths, files.IMAGES, skip=[self.draw])
        first = list(itertools.islice(inputs, 2))
        if not first or (len(first) == 1 and not _exists(first[0])):
            where = f"at {first[0].given}" if first else "was given or found"
            raise ServeError(f"No image {where}.")
        with ExitStack() as stack:
            log = self.output or (self.coco and self.coco.with_suffix(".jsonl"))
            if self.coco and log and self.coco.resolve() == log.resolve():
                raise ServeError("--coco needs a file of its own, such as labels.json.")
            records = stack.enter_context(Records(log))
            client = stack.enter_context(target.connect("florence"))
            model = _choose(client.models(), target.model, self.tasks)
            items = self._items(model)
            head = {"format": FORMAT, "model": model["id"], "revision": model["revision"]}
            head["settings"] = _digest([model["source"], model["revision"], items])
            counts = self._label(client, items, head, itertools.chain(first, inputs), records)
            if self.coco:
                coco.write(self.coco, records.latest)
        console.print(_summary(counts))
        return not counts["failed"]

    def _label(
        self,
        client: Client,
        items: list[Any],
        head: Record,
        inputs: Iterator[Input],
        records: Records,
    ) -> Counter[str]:
        counts: Counter[str] = Counter()
        records.load(head["settings"])

        def todo() -> Iterator[tuple[Input, str | None]]:
            for source in inputs:
                version = _version(source)
                drawn = not self.draw or self._picture(source).exists()
                if drawn and records.succeeded(source.identity, version):
                    counts["skipped"] += 1
                else:
                    yield source, version

        def label(entry: tuple[Input, str | None]) -> Record:
            source, version = entry
            record = head | {"input": source.identity, "version": version, "tasks": self.tasks}
            try:
                found = client.run(items, source.given, model=head["model"])
                if self.draw:
                    self._draw(source, found)
            except ServeError as error:
                if error.code in FATAL:
                    raise
                return record | {"error": {"code": error.code, "message": error.message}}
            results = [result.model_dump(exclude={"model", "image"}) for result in found]
            size = found[0].image.model_dump() | {"exif_orientation": _orientation(source)}
            return record | {"image": size, "results": results}

        start = time.monotonic()
        with progress(every=10) as show:
            for record in in_order(label, todo(), self.concurrency):
                if isinstance(record, ServeError):
                    raise record
                records.add(record)
                counts["failed" if "error" in record else "done"] += 1
                if "error" in record:
                    console.print(f"{record['input']}: {record['error']['message']}")
                elif any(result["partial"] for result in record["results"]):
                    counts["cut"] += 1
                rate = counts["done"] / (time.monotonic() - start)
                show(f"{_summary(counts)} {rate:.1f} images/s")
        return counts

    def _items(self, model: dict[str, Any]) -> list[dict[str, Any]]:
        """--text and --region go to the tasks that take them, or to all if none does."""
        takes = _inputs(model)
        items: list[dict[str, Any]] = [{"task": task} for task in self.tasks]
        for kind, value in (("text", self.text), ("region", self.region)):
            takers = [item for item in items if takes.get(item["task"], "text") == kind]
            for item in (takers or items) if value else ():
                item[kind] = value
        return items

    def _picture(self, source: Input) -> Path:
        assert self.draw
        name = source.name.with_name(f"{source.name.stem}-{_digest(source.identity)[:8]}.jpg")
        return self.draw / name

    def _draw(self, source: Input, found: list[Prediction]) -> None:
        from vlmserve.client.drawing import draw

        file = io.BytesIO()
        draw(source.given, found[0].image, found).save(file, "JPEG", quality=90)
        files.write(self._picture(source), file.getvalue())


def _choose(models: list[dict[str, Any]], name: str | None, tasks: list[str]) -> dict[str, Any]:
    """Settled before the first image, since a rerun must know whose records to trust."""
    if name:
        for model in models:
            if name in (model["id"], model["source"], *model["aliases"]):
                return model
        raise ServeError(unknown("model", name, [model["id"] for model in models]))

    def knows(model: dict[str, Any]) -> tuple[bool, bool]:
        listed = _inputs(model).keys()
        return listed >= set(tasks), "prompt" in listed

    return next((model for model in models if knows(model)[0]), None) or max(models, key=knows)


def _inputs(model: dict[str, Any]) -> dict[str, str | None]:
    """What each task takes, by its name and by its token."""
    return {name: t["input"] for t in model["tasks"] for name in (t["name"], t["token"])}


def _exists(source: Input) -> bool:
    return is_url(source.given) or Path(source.given).exists()


def _version(source: Input) -> str | None:
    """Changes when the file does, without reading it."""
    try:
        status = Path(source.given).stat()
    except OSError:
        return None
    return f"{status.st_size}-{status.st_mtime_ns}"


def _orientation(source: Input) -> int | None:

    from vlmserve.processors.inputs import images  # brings numpy, which would slow every command

    try:
        with Path(source.given).open("rb") as file, images.opened(file) as image:
            tag = image.getexif().get(ExifTags.Base.Orientation, 1)
            return int(image.info.get("original_orientation") or tag)
    except (OSError, ValueError, ServeError):  # a URL, a PDF, or broken metadata
        return None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _summary(counts: Counter[str]) -> str:
    kinds = [kind for kind in ("cut", "failed", "skipped") if counts[kind]]
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in ("done", *kinds)) + "."
