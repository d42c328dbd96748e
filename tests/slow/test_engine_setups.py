"""Right answers over HTTP with tensor parallelism, and with a cache that forces preemption."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support import DATA, data_url, ok, serving, user
from tests.support.cases import check_cases
from tests.support.florence import ANSWERS, picture

SETUPS = {
    "two ranks": {"tensor_parallel_size": 2},
    # Four prompts fill it, so that any answer of over 30 tokens preempts another.
    "small cache": {
        "engine": {"block_size": 32, "num_gpu_blocks_override": 81, "max_model_len": 256}
    },
}
pytestmark = pytest.mark.parametrize("setup", SETUPS)


@pytest.fixture(scope="module")
def http(florence):
    sources = {"generated": florence} | ({"tiny": DATA / "florence-2-tiny"} if DATA else {})
    models = [
        {"source": str(source), "name": f"{name}, {setup}"} | SETUPS[setup]
        for name, source in sources.items()
        for setup in SETUPS
    ]
    with serving(*models) as http:
        yield http


@contextmanager
def beside_long_answers(http, model):
    """The cases' own answers are too short to outgrow a cache."""
    body = {"model": model, "messages": user(picture("red"), "<OD>"), "ignore_eos": True}
    done = threading.Event()

    def keep_asking():
        while not done.is_set():
            ok(http.post("/v1/chat/completions", json=body | {"max_tokens": 40}))

    with ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(keep_asking) for _ in range(8)]
        try:
            yield
        finally:
            done.set()
    for caller in callers:
        caller.result()


def test_concurrent_callers_get_their_own_answers(http, setup):
    model = f"generated, {setup}"

    def raw(key):
        time.sleep(random.Random(str(key)).random())
        body = {"model": model, "image": data_url(picture(key[0])), "task": key[1]}
        return ok(http.post("/v1/tasks", json=body))["results"][0]["raw"]

    with beside_long_answers(http, model), ThreadPoolExecutor(14) as pool:
        assert list(pool.map(raw, list(ANSWERS) * 4)) == list(ANSWERS.values()) * 4


def test_all_cases_one_by_one(http, data, setup):
    check_cases(http, data, f"tiny, {setup}", at_once=False)


def test_all_cases_at_once(http, data, setup):
    with beside_long_answers(http, f"tiny, {setup}"):
        check_cases(http, data, f"tiny, {setup}", at_once=True)
