"""Files as earlier releases wrote them. Add a case for each new format, and change none."""

import hashlib
import json

from vlmserve.cli.files import find
from vlmserve.cli.outputs import coco
from vlmserve.cli.outputs.document_folder import DocumentFolder
from vlmserve.cli.outputs.records import Records

RUN_1 = """{"format": 1, "model": "m", "revision": null, "settings": "s", "input": "/a.jpg", \
"version": "9-9", "tasks": ["detect"], "image": {"width": 8, "height": 6, "exif_orientation": 6}, \
"results": [{"task": "detect", "text": null, "regions": [{"label": "car", "box": [1, 2, 4, 6], \
"score": 0.5}], "finish_reason": "stop", "partial": false, "raw": ""}]}
{"format": 1, "model": "m", "revision": null, "settings": "s", "input": "/b.jpg", \
"version": null, "tasks": ["detect"], "error": {"code": "unreadable_file", "message": "Why."}}
"""


def test_run_records_of_format_1(tmp_path):
    (tmp_path / "a.jsonl").write_text(RUN_1)
    with Records(tmp_path / "a.jsonl") as records:
        records.load("s")
        assert records.succeeded("/a.jpg", "9-9") and not records.succeeded("/b.jpg", None)
        coco.write(tmp_path / "a.json", records.latest)
    dataset = json.loads((tmp_path / "a.json").read_text())
    assert [a["bbox"] for a in dataset["annotations"]] == [[1, 2, 3, 4]]
    assert dataset["failed_images"] == [{"file_name": "/b.jpg", "reason": "Why."}]


def test_an_ocr_folder_of_format_1(tmp_path):
    (source := tmp_path / "a.pdf").write_bytes(b"a")
    record = {"format": 1, "input": str(source), "sha256": hashlib.sha256(b"a").hexdigest()}
    record |= {"requested_model": None, "complete": True, "pages": [{"images": []}]}
    (folder := tmp_path / "out/a").mkdir(parents=True)
    (folder / "a.json").write_text(json.dumps(record))
    (folder / "a.md").write_text("A\n")
    assert DocumentFolder(tmp_path / "out", next(find([str(source)], set())), None).finished
