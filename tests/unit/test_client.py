import subprocess
import sys
import time

import httpx
import pytest

from vlmserve import Client, ServeError


def test_importing_the_client_brings_nothing_heavy():
    code = (
        "import sys, vlmserve.cli.main; print({'ray', 'torch', 'vllm', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def scripted_client(monkeypatch, *outcomes):
    waits, remaining = [], iter(outcomes)

    def answer(request):
        if isinstance(outcome := next(remaining), Exception):
            raise outcome
        return httpx.Response(outcome, json={"data": [], "error": {"message": "why", "code": "a"}})

    monkeypatch.setattr(time, "sleep", waits.append)
    scripted = Client(retries=3)
    scripted._http = httpx.Client(
        transport=httpx.MockTransport(answer), base_url="http://localhost"
    )
    return scripted, waits


def test_busy_replies_and_lost_connections_are_retried_ever_more_slowly(monkeypatch):
    scripted, waits = scripted_client(monkeypatch, 429, httpx.ReadError("lost"), 503, 200)
    assert scripted.models() == []
    assert waits == sorted(waits) and len(waits) == 3


@pytest.mark.parametrize(
    ("outcomes", "retries"), [([400], 0), ([httpx.ConnectError("no")], 0), ([503] * 4, 3)]
)
def test_other_failures_are_raised(monkeypatch, outcomes, retries):
    scripted, waits = scripted_client(monkeypatch, *outcomes)
    with pytest.raises(ServeError):
        scripted.models()
    assert len(waits) == retries
