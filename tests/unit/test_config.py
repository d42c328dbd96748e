import socket
import subprocess
import sys

import pytest

from vlmserve.cli import servefile
from vlmserve.deployments.cluster.local import check_serve_file
from vlmserve.deployments.config import AppConfig
from vlmserve.protocol.errors import ServeError


@pytest.mark.parametrize("name", servefile.bundled())
def test_shipped_configs_lose_no_key_and_stay_on_loopback(name):
    file = servefile.load(name)
    check_serve_file(file)
    assert AppConfig.parse(servefile.args_of(file)).models
    assert file["http_options"]["host"] == "127.0.0.1"


@pytest.mark.parametrize(
    ("models", "words"),
    [
        ([], "models: .*at least 1"),
        ([{"name": "a"}], "models.0.source: Field required"),
        ([{"source": "a", "replica": 2}], "Unknown field 'replica'. Did you mean 'replicas'"),
        ([{"source": "a", "replicas": {"min": 3, "max": 2}}], "min must not be above max"),
        ([{"source": "a", "engine": {"tensor_parallel_size": 2}}], "on the model"),
        ([{"source": "a"}, {"source": "b", "aliases": ["a"]}], "Two models answer to 'a'"),
    ],
)
def test_a_bad_config_names_its_key(models, words):
    with pytest.raises(ServeError, match=words):
        AppConfig.parse({"models": models})


def test_a_key_that_serve_would_ignore_is_refused():
    file = servefile.load("florence")
    file["applications"][0]["models"] = []
    with pytest.raises(ServeError, match=r"applications\.0\.models"):
        check_serve_file(file)


def fails(*args, **options):
    command = [sys.executable, "-m", "vlmserve", *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    return done.stderr


def test_up_says_why_it_cannot_start(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "Did you mean 'florence'" in fails("up", "florense")
    assert "Cannot load no/such-model" in fails("up", "--model", "no/such-model", "--port", "0")
    assert "no config.json" in fails("up", "--model", ".", "--port", "0", cwd=tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in fails("up", "--port", str(taken.getsockname()[1]))
