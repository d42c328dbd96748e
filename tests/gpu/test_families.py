"""Each family that Florence-2 and granite-docling leave, as a small generated checkpoint."""

import pytest

from tests.gpu.host import timed_service
from tests.support import aya, data_url, mistral, ok, qwen, user
from tests.support import dots as generated

CHAT = {"pixtral": lambda folder: mistral.save(folder, True), "aya": aya.save, "qwen": qwen.save}


@pytest.fixture(scope="module")
def http(dots, tmp_path_factory):
    sources = {"dots": dots} | {name: tmp_path_factory.mktemp(name) for name in CHAT}
    for name, save in CHAT.items():
        save(sources[name])
    with timed_service(*({"source": str(s), "name": name} for name, s in sources.items())) as http:
        yield http


def test_dots_reads_its_page(http):
    body = {"model": "dots", "image": data_url(generated.page("red")), "task": "layout"}
    (result,) = ok(http.post("/v1/tasks", json=body))["results"]
    assert result["raw"] == generated.answer(generated.RED)


@pytest.mark.parametrize("model", CHAT)
def test_chat_answers_follow_their_prompts(http, model):
    def ids(colour):
        parts = [colour] if model == "qwen" else [generated.page(colour), "What is this?"]
        body = {"model": model, "messages": user(*parts), "max_tokens": 16, "temperature": 0}
        body |= {"ignore_eos": True, "return_token_ids": True}
        return ok(http.post("/v1/chat/completions", json=body))["choices"][0]["token_ids"]

    red, blue = ids("red"), ids("blue")
    assert len(red) == len(blue) == 16
    assert red != blue
