import json
import subprocess
import sys

import pytest
from PIL import Image

from tests.support import PAGE, dots, pdf_of, saved, variants
from tests.support.florence import picture


def vlmserve(http, *args, **options):
    command = [sys.executable, "-m", "vlmserve", *args, "--url", str(http.base_url)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr
    return done


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def test_ocr_reads_the_example_page_with_real_weights(http):
    done = vlmserve(http, "ocr", PAGE)
    assert done.returncode == 0, done.stderr
    assert "# Harbour Weather Report\n\nThe weather station on the north pier" in done.stdout
    assert "<tr><td>April</td><td>62</td><td>13</td></tr>" in done.stdout
    assert "1. Replace the rain gauge before autumn.\n2. Move the wind vane" in done.stdout


def test_ocr_writes_a_folder_for_each_document_and_resumes(http, tmp_path):
    red, blue = dots.page("red"), dots.page("blue")
    torn = saved(blue, "TIFF", save_all=True, append_images=[Image.new("F", (9, 9), -5)])
    files = {"a/doc.pdf": pdf_of(red, blue), "b/doc.pdf": pdf_of(blue), "a/bad.pdf": b"no"}
    put(tmp_path, files | {"a/torn.tif": torn, "a/notes.txt": b"", "a/out/doc/mine.txt": b"mine"})
    out = tmp_path / "a/out"

    def run():
        return vlmserve(http, "ocr", "a", "b/doc.pdf", "-o", out, "--model", "dots", cwd=tmp_path)

    done = run()
    assert (done.returncode, done.stdout) == (1, "")
    assert (
        "a/doc.pdf: page 2 of 2" in done.stderr
        and "a/bad.pdf: The file is of no format" in done.stderr
    )
    folders = {json.loads(path.read_text())["input"]: path.parent for path in out.glob("*/*.json")}
    first, second = (folders[str(tmp_path / name)] for name in ("a/doc.pdf", "b/doc.pdf"))
    assert sorted(path.name for path in first.iterdir()) == ["doc.json", "doc.md", "img-0.jpeg"]
    assert "![img-0.jpeg](img-0.jpeg)" in (first / "doc.md").read_text()
    assert (second / "doc.md").read_text() == "$$\nx^2\n$$\n"
    assert [path.name for path in (out / "doc").iterdir()] == ["mine.txt"]

    again = run().stderr
    assert "Skipping 2 of 4" in again and "a/torn.tif: page 2 is failed" in again
    put(
        tmp_path,
        {"a/doc.pdf": pdf_of(blue), "a/bad.pdf": pdf_of(blue), "a/torn.tif": saved(blue, "TIFF")},
    )
    assert run().returncode == 0
    assert sorted(path.name for path in first.iterdir()) == ["doc.json", "doc.md"]
    assert "Skipping 4 of 4" in run().stderr


def test_run_goes_on_past_a_bad_file(http, tmp_path):
    picture("blue").save(tmp_path / "blue.png")
    listed = f"\ufeff{tmp_path}/[gone].png\r\n\r\n{tmp_path}/blue.png\r\n"
    done = vlmserve(http, "run", "detect,find", "--text", "box", "--from", "-", input=listed)
    assert done.returncode == 1
    assert "[gone].png: No such file" in done.stderr
    gone, blue = map(json.loads, done.stdout.splitlines())
    assert (gone["error"]["code"], blue["model"]) == ("unreadable_file", "generated")
    assert [result["task"] for result in blue["results"]] == ["detect", "find"]
    assert blue["results"][0]["regions"][0]["label"] == "café"


def test_run_stops_at_once_on_a_wrong_task(http):
    done = vlmserve(http, "run", "detcet", PAGE, PAGE)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Did you mean 'detect'" in done.stderr


def test_run_resumes_draws_and_writes_coco(http, tmp_path):
    red, turned = saved(picture("red")), variants.turned(picture("blue"), 6, "PNG")
    put(tmp_path, {"in/a.png": red, "in/deep/a.png": turned, "in/bad.png": b"no"})
    log = tmp_path / "labels.jsonl"

    def run(task="detect"):
        options = ["--coco", "labels.json", "--draw", "in/drawn"]
        summary = vlmserve(http, "run", task, "in", *options, cwd=tmp_path).stderr.splitlines()[-1]
        return summary, json.loads((tmp_path / "labels.json").read_text())

    summary, coco = run()
    assert summary == "2 done, 1 failed."
    assert [(i["width"], i.get("exif_orientation")) for i in coco["images"]] == [
        (200, None),
        (200, 6),
    ]
    names = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = [(a["image_id"], names[a["category_id"]], a["bbox"]) for a in coco["annotations"]]
    assert boxes == [(1, "red", [20.1, 20.05, 80, 60]), (2, "café", [100.1, 10.05, 80, 50])]
    assert [entry["file_name"] for entry in coco["failed_images"]] == [str(tmp_path / "in/bad.png")]
    assert [Image.open(path).size for path in tmp_path.glob("in/drawn/**/*.jpg")] == [
        (200, 100)
    ] * 2

    log.write_bytes(log.read_bytes()[:-20])  # as if killed while writing the last record
    # That image was in a batch and is now alone, which changes the rounding of its score.
    summary, resumed = run()
    for annotation in coco["annotations"]:
        annotation["score"] = pytest.approx(annotation["score"], abs=0.01)
    assert (summary, resumed) == ("1 done, 1 failed, 1 skipped.", coco)
    assert run("caption")[0] == "2 done, 1 failed."
    assert run() == ("0 done, 1 failed, 2 skipped.", resumed)
