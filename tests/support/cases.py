"""Checks a service against the 34 cases of the outside checkpoint florence-2-tiny."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import data_url, ok


def load_cases(data):
    return json.loads((data / "florence-2-tiny/cases.json").read_text())["cases"]


def request_for(data, case, model):
    image = data_url(data / "florence-2-tiny" / case["image"])
    return {"model": model, "image": image, "task": case["task"], "text": case["input"]}


def check_cases(http, data, model, at_once):
    cases = load_cases(data)
    assert len(cases) == 34

    def check(case):
        reply = ok(http.post("/v1/tasks", json=request_for(data, case, model)))
        assert reply["results"][0]["raw"] == case["raw"]
        assert reply["results"][0]["finish_reason"] == "stop"
        assert reply["usage"] == {
            "prompt_tokens": 577 + len(case["prompt_ids"]),
            "completion_tokens": len(case["output_ids"]) - 2,
        }

    with ThreadPoolExecutor(len(cases) if at_once else 1) as pool:
        list(pool.map(check, cases))


def same_numbers(ours, reference):
    if isinstance(reference, list):
        pairs = zip(ours, reference, strict=True)
        return all(same_numbers(a, b) for a, b in pairs)
    return ours == pytest.approx(reference, abs=1e-3)
