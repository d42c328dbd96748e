"""Small Florence-2s give their known tokens, and no sampling field costs an engine."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gpu.host import UNSHOWN, timed_service
from tests.support import DATA, data_url, extremes, ok
from tests.support.cases import check_cases
from tests.support.florence import ANSWERS, picture


@pytest.fixture(scope="module")
def http(florence):
    sources = {"generated": florence} | ({"tiny": DATA / "florence-2-tiny"} if DATA else {})
    if not DATA:
        UNSHOWN.append("the 34 cases of florence-2-tiny: VLMSERVE_TEST_DATA is not set")
    with timed_service(*({"source": str(s), "name": name} for name, s in sources.items())) as http:
        yield http


def test_concurrent_callers_get_their_own_answers(http):
    def raw(case):
        # Each size is another image to the tower, which then gets batches.
        number, (colour, task) = case
        image = picture(colour).resize((200 + number, 100), 0)
        body = {"model": "generated", "image": data_url(image), "task": task}
        return ok(http.post("/v1/tasks", json=body))["results"][0]["raw"]

    with ThreadPoolExecutor(28) as pool:
        assert list(pool.map(raw, enumerate(list(ANSWERS) * 4))) == list(ANSWERS.values()) * 4


@pytest.mark.parametrize("at_once", [False, True])
def test_all_cases(http, data, at_once):
    check_cases(http, data, "tiny", at_once)


def test_no_sampling_field_costs_an_engine(http):
    extremes.check(http, "generated")
