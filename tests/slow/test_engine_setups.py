"""Right answers over HTTP with tensor parallelism, and with a cache that forces preemption."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import DATA, data_url, ok, serving
from tests.support.cases import check_cases
from tests.support.florence import ANSWERS, picture

SETUPS = {
    "two ranks": {"tensor_parallel_size": 2},
    # Blocks are small, so that even short answers outgrow the cache.
    "small cache": {
        "engine": {"block_size": 16, "num_gpu_blocks_override": 154, "max_model_len": 64}
    },
}


@pytest.fixture(scope="module", params=SETUPS)
def http(request, florence):
    sources = {"generated": florence} | ({"tiny": DATA / "florence-2-tiny"} if DATA else {})
    setup = SETUPS[request.param]
    with serving(
        *({"source": str(s), "name": name} | setup for name, s in sources.items())
    ) as http:
        yield http


def test_concurrent_callers_get_their_own_answers(http):
    def raw(key):
        body = {"image": data_url(picture(key[0])), "task": key[1]}
        return ok(http.post("/v1/tasks", json=body))["results"][0]["raw"]

    with ThreadPoolExecutor(28) as pool:
        assert list(pool.map(raw, list(ANSWERS) * 4)) == list(ANSWERS.values()) * 4


@pytest.mark.parametrize("at_once", [False, True])
def test_all_cases(http, data, at_once):
    check_cases(http, data, "tiny", at_once)
