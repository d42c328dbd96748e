"""A COCO dataset from `vlmserve run`'s records, written as a stream."""

import hashlib
import itertools
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from vlmserve.cli.files import atomic
from vlmserve.cli.outputs.records import Record

Json = dict[str, Any]


def write(path: Path, records: Callable[[], Iterable[Record]]) -> None:
    """Failed and cut images are listed apart: among the others, they would teach "nothing here"."""

    def whole() -> Iterator[tuple[int, Record]]:
        return enumerate((record for record in records() if not _fault(record)), 1)

    with closing(sqlite3.connect("")) as labels, atomic(path) as file:
        labels.execute("CREATE TABLE label (name PRIMARY KEY)")  # captions can make millions

        def annotations() -> Iterator[Json]:
            numbers = itertools.count(1)
            for image_id, record in whole():
                for result in record["results"]:
                    for region in result["regions"]:
                        label = region["label"] or "object"
                        labels.execute("INSERT OR IGNORE INTO label VALUES (?)", (label,))
                        ids = {"id": next(numbers), "image_id": image_id}
                        ids["category_id"] = category_id(label)
                        yield ids | _annotation(region) | {"task": result["task"]}

        def categories() -> Iterator[Json]:
            for (name,) in labels.execute("SELECT name FROM label ORDER BY name"):
                yield {"id": category_id(name), "name": name, "supercategory": ""}

        def apart(kind: str) -> Iterator[Json]:
            faults = ((record["input"], _fault(record)) for record in records())
            return ({"file_name": name, "reason": f[1]} for name, f in faults if f and f[0] == kind)

        lists = {
            "images": (_image(number, record) for number, record in whole()),
            "annotations": annotations(),
            "categories": categories(),
            "failed_images": apart("failed"),
            "cut_images": apart("cut"),
        }
        file.write(b'{"info": {"description": "Model-labelled with vlmserve"}, "licenses": []')
        for name, items in lists.items():
            file.write(f',\n"{name}": ['.encode())
            for number, item in enumerate(items):
                file.write((",\n" if number else "\n").encode() + json.dumps(item).encode())
            file.write(b"]")
        file.write(b"}\n")


def category_id(label: str) -> int:
    """From the label alone, so that it is the same in every run and shard. Fits a double."""
    return 1 + int.from_bytes(hashlib.sha256(label.encode()).digest()[:6])


def _fault(record: Record) -> tuple[str, str] | None:
    if "error" in record:
        return "failed", record["error"]["message"]
    return next((("cut", r["finish_reason"]) for r in record["results"] if r["partial"]), None)


def _image(number: int, record: Record) -> Json:
    size = record["image"]
    image = {"id": number, "file_name": record["input"]}
    image |= {"width": size["width"], "height": size["height"]}
    if (size["exif_orientation"] or 1) != 1:  # a loader must turn it upright to match the boxes
        image["exif_orientation"] = size["exif_orientation"]
    texts = {r["task"]: r["text"] for r in record["results"] if r["text"]}
    return image | ({"texts": texts} if texts else {})


def _annotation(region: Json) -> Json:
    x1, y1, x2, y2 = region["box"]
    rings = region.get("polygons", [])
    area = sum(map(_area, rings)) if rings else (x2 - x1) * (y2 - y1)
    box = [x1, y1, round(x2 - x1, 4), round(y2 - y1, 4)]
    found = {"bbox": box, "area": round(area, 2), "segmentation": rings, "iscrowd": 0}
    return found | {key: region[key] for key in ("score", "text") if key in region}


def _area(ring: list[float]) -> float:
    xs, ys = ring[0::2], ring[1::2]
    return abs(sum(xs[n - 1] * ys[n] - xs[n] * ys[n - 1] for n in range(len(xs)))) / 2
