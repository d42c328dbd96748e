"""The project as it is installed outside a checkout, by the README's command."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.support import PAGE, ROOT, ok, user
from tests.support import florence as generated
from tests.support.tools import eventually, free_port, output_of, started
from tests.support.up import as_florence_large, detect, up


def example(page, start):
    return re.search(rf"^{re.escape(start)}.*?(?=\n```)", (ROOT / page).read_text(), re.M | re.S)[0]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm all"
    output_of("sh", f"git init -q; git add .; {commit}; uv build --wheel", folder)
    return folder


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """One folder for both installs, so that the second finds the libraries' bytecode."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV"):
            patch.delenv(name, raising=False)
        patch.setenv("UV_PYTHON", f"{sys.version_info.major}.{sys.version_info.minor}")
        yield tmp_path_factory.mktemp("elsewhere")


def install(source, folder):
    create, command = example("README.md", "uv venv").splitlines()
    if (folder / ".venv").exists():
        create = create.removeprefix("uv venv && ")
    output_of("sh", f"SOURCE={source}\n{create}\n{command}", folder)
    (record,) = folder.glob(".venv/lib/*/site-packages/vlmserve-*/direct_url.json")
    assert json.loads(record.read_text())["url"] in source
    return folder / ".venv/bin/vlmserve"


def test_from_a_git_url_up_finds_its_bundled_config(repository, elsewhere, florence, tmp_path):
    command = [install(f"git+{repository.as_uri()}", elsewhere), "up", "florence", "--port", "0"]
    environment = os.environ | as_florence_large(florence, tmp_path)
    with up(command, signal.SIGTERM, cwd=elsewhere, env=environment) as printed:
        url = re.fullmatch(r"vlmserve is ready at (http://127.0.0.1:\d+)\n", printed.readline())[1]
        assert detect(url)["results"][0]["regions"][0]["label"] == "red"
        assert "static/main.js" in httpx.get(url, trust_env=False).text


def test_from_a_wheel_ocr_reads_a_page(repository, elsewhere):
    (wheel,) = repository.glob("dist/*.whl")
    command = [install(wheel.as_uri(), elsewhere), "ocr", PAGE]
    printed = subprocess.check_output(command, cwd=elsewhere, text=True)
    assert printed.startswith("## Harbour Weather Report\n")


def test_with_no_extra_the_client_works_alone(repository, tmp_path):
    (wheel,) = repository.glob("dist/*.whl")
    code = f"uv venv -q && source .venv/bin/activate; uv pip install -q {wheel}; vlmserve --help"
    assert "Usage" in output_of("sh", code, tmp_path)
    installed = {path.name for path in tmp_path.glob(".venv/lib/*/site-packages/*")}
    assert "httpx" in installed and not installed & {"ray", "torch", "vllm"}


def test_vllm_serve_answers_with_the_documented_flags_and_fields(tmp_path):
    folder, port = generated.save_native(generated.trained(), tmp_path), free_port()
    flags = example("docs/models.md", "vllm serve").split()[3:]
    flags += [
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--enforce-eager",
        "--kv-cache-memory-bytes",
        2**28,
    ]
    body = json.loads(example("docs/models.md", '{"temperature"'))
    local = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", folder]
    with (
        started(*command, *flags, env=os.environ | local) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):

        def ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return http.get("/health").is_success

        eventually(ready, 300)
        for colour in ("red", "blue"):
            messages = user(generated.picture(colour), "<OD>")
            reply = ok(http.post("/v1/chat/completions", json=body | {"messages": messages}))
            assert reply["choices"][0]["message"]["content"] == generated.ANSWERS[colour, "<OD>"]
