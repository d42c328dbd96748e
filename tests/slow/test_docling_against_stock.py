"""Real pages, read by us and by stock vLLM with the same real weights."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.support import DOCLING, data_url, ok, serving, stock, user
from tests.support.kustomize import build
from vlmserve.cli import servefile

PAGES = ["barchart", "doc_with_kv", "page_with_pic"]


def recall(text, truth):
    def words(tagged):
        return Counter(re.findall(r"\w+", re.sub(r"<[^>]*>", " ", tagged).lower()))

    return (words(text) & words(truth)).total() / words(truth).total()


@pytest.fixture(scope="module")
def answers(data, tmp_path_factory):
    pages = [data / f"doctags/{name}.png" for name in PAGES]
    conversations = [user(page, "Convert this page to docling.") for page in pages]
    theirs = stock.chat(tmp_path_factory.mktemp("stock"), DOCLING, conversations, 1000)
    # configs/docling.yaml as the CPU overlay embeds it, so that one start shows both.
    embedded = build("overlays/cpu")["RayService"]["spec"]["serveConfigV2"]
    shipped = servefile.args_of(yaml.safe_load(embedded))
    with serving(*shipped.pop("models"), **shipped) as http, ThreadPoolExecutor(3) as pool:
        bodies = [{"image": data_url(page), "task": "layout", "max_tokens": 1000} for page in pages]
        ours = list(pool.map(lambda body: ok(http.post("/v1/tasks", json=body)), bodies))
    return dict(zip(PAGES, zip(ours, theirs, strict=True), strict=True))


@pytest.mark.parametrize("name", PAGES)
def test_word_recall_is_within_a_point(answers, data, name):
    ours, theirs = answers[name]
    truth = (data / f"doctags/{name}.dt").read_text()
    found = recall(ours["results"][0]["text"], truth), recall(theirs["text"], truth)
    print(f"{name}: ours {found[0]:.3f}, stock {found[1]:.3f}")
    assert ours["usage"]["prompt_tokens"] == len(theirs["prompt"])
    assert found[0] >= found[1] - 0.01
