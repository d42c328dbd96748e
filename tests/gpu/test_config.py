"""The shipped config for the card at hand starts, and all its models answer at once."""

import re
from concurrent.futures import ThreadPoolExecutor

from benchmarks.load import page
from tests.gpu.host import CARD, UNSHOWN, timed_service, with_weights
from tests.support import ok, user
from vlmserve.cli import servefile


def test_it_starts_and_bears_a_load(tmp_path):
    names = (f"gpu/{word}" for word in re.findall(r"\w+", (CARD or "").lower()))
    name = next((name for name in names if name in servefile.bundled()), None)
    args = servefile.args_of(servefile.load(name or "gpu/t4"))
    if not name:
        UNSHOWN.append("a config for this card: none is shipped, so the T4's models were served")
        del args["accelerator_type"]
    models = [found for model in args.pop("models") if (found := with_weights(model, tmp_path))]
    each, tokens = (64, 32) if CARD else (1, 2)

    with timed_service(*models, **args) as http, ThreadPoolExecutor(96) as pool:

        def ask(number, model):
            parts = [page(number), "<OD>"] if model["reads_images"] else [f"Count to {number}."]
            body = {"model": model["id"], "messages": user(*parts), "max_tokens": tokens}
            return ok(http.post("/v1/chat/completions", json=body | {"ignore_eos": True}))

        served = ok(http.get("/v1/models"))["data"]
        replies = [pool.submit(ask, number, model) for number in range(each) for model in served]
        assert {reply.result()["usage"]["completion_tokens"] for reply in replies} == {tokens}
        assert set(ok(http.get("/health"))["models"].values()) == {"ready"}
