import json
import subprocess
import sys

from tests.support import PAGE
from tests.support.florence import picture


def vlmserve(http, *args):
    command = [sys.executable, "-m", "vlmserve", *args, "--url", str(http.base_url)]
    return subprocess.run(command, capture_output=True, text=True)


def test_ocr_reads_the_example_page_with_real_weights(http):
    done = vlmserve(http, "ocr", PAGE)
    assert done.returncode == 0, done.stderr
    assert "# Harbour Weather Report\n\nThe weather station on the north pier" in done.stdout
    assert "<tr><td>April</td><td>62</td><td>13</td></tr>" in done.stdout
    assert "1. Replace the rain gauge before autumn.\n2. Move the wind vane" in done.stdout


def test_run_goes_on_past_a_bad_file(http, tmp_path):
    picture("blue").save(tmp_path / "blue.png")
    done = vlmserve(http, "run", "detect", tmp_path / "[gone].png", tmp_path / "blue.png")
    assert done.returncode == 1
    assert "[gone].png: No such file" in done.stderr
    assert json.loads(done.stdout)["results"][0]["regions"][0]["label"] == "café"
