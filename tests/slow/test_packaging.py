"""The project as it is installed outside a checkout, by the README's command."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import httpx
import pytest
from huggingface_hub import snapshot_download

from tests.support import DOCLING, PAGE, ROOT, ok, serve_file, user
from tests.support import florence as generated
from tests.support.tools import output_of
from tests.support.up import as_florence_large, detect, up
from tests.support.vllm_serve import vllm_serve
from vlmserve.processors.families.checkpoint import SMALL_FILES


def example(page, start):
    return re.search(rf"^{re.escape(start)}.*?(?=\n```)", (ROOT / page).read_text(), re.M | re.S)[0]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
    )
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm all"
    output_of("sh", f"git init -q; git add .; {commit}; uv build", folder)
    return folder


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """One folder for both installs, so that the second finds the libraries' bytecode."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV"):
            patch.delenv(name, raising=False)
        patch.setenv("UV_PYTHON", f"{sys.version_info.major}.{sys.version_info.minor}")
        yield crowded(tmp_path_factory.mktemp("elsewhere"))


def crowded(folder):
    """A user's project, with packages that are named as our folders are."""
    for name in ("configs", "deployments", "processors", "templates"):
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    return folder


def use_client(folder, url):
    code = f"""from vlmserve import Client
found = Client({url!r}).run("detect", "red.png")
print(found.florence()["<OD>"]["labels"], found.draw().size)"""
    generated.picture("red").save(folder / "red.png")
    command = [folder / ".venv/bin/python", "-c", code]
    assert subprocess.check_output(command, cwd=folder, text=True) == "['red'] (200, 100)\n"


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
        use_client(elsewhere, url)
        assert "static/main.js" in httpx.get(url, trust_env=False).text


def test_from_a_wheel_up_takes_a_file_with_the_short_import_path(repository, elsewhere, florence):
    (wheel,) = repository.glob("dist/*.whl")  # which was built from the source archive
    file = serve_file({"source": str(florence)}, {"source": DOCLING})
    file["applications"][0]["import_path"] = "deployments.app:build"
    (elsewhere / "mine.yaml").write_text(json.dumps(file))
    vlmserve = install(wheel.as_uri(), elsewhere)
    snapshot_download(DOCLING, allow_patterns=[*SMALL_FILES, "*.safetensors"])
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}  # so that every socket must be on loopback
    with up([vlmserve, "up", "mine.yaml"], signal.SIGTERM, cwd=elsewhere, env=offline) as printed:
        url = printed.readline().split()[-1]
        use_client(elsewhere, url)
        command = [vlmserve, "ocr", PAGE, "--url", url]
        page = subprocess.check_output(command, cwd=elsewhere, text=True)
        assert page.startswith("## Harbour Weather Report\n")
    # `serve run` imports that path as it stands, and -P leaves the user's folder out.
    code = "from deployments.app import build; print(build.__name__)"
    command = [vlmserve.with_name("python"), "-P", "-c", code]
    assert subprocess.check_output(command, cwd=elsewhere, text=True) == "build\n"


def test_with_no_extra_the_client_works_alone(repository, tmp_path):
    (wheel,) = repository.glob("dist/*.whl")
    code = f"uv venv -q && source .venv/bin/activate; uv pip install -q {wheel}; vlmserve --help"
    assert "Usage" in output_of("sh", f"{code}; python -c 'import vlmserve'", crowded(tmp_path))
    installed = {path.name for path in tmp_path.glob(".venv/lib/*/site-packages/*")}
    assert "httpx" in installed and not installed & {"ray", "torch", "vllm"}
    names = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if "__init__" in name}
    assert names == {"vlmserve", "vlmserve_models"}
    assert not installed & {"configs", "processors", "templates"}


def test_vllm_serve_answers_with_the_documented_flags_and_fields(tmp_path):
    folder = generated.save_native(generated.trained(), tmp_path)
    flags = *example("docs/models.md", "vllm serve").split()[3:], "--enforce-eager"
    body = json.loads(example("docs/models.md", '{"temperature"'))
    with (
        vllm_serve(folder, *flags, plugins="vlmserve") as (url, _),
        httpx.Client(base_url=url, timeout=60, trust_env=False) as http,
    ):
        for colour in ("red", "blue"):
            messages = user(generated.picture(colour), "<OD>")
            reply = ok(http.post("/v1/chat/completions", json=body | {"messages": messages}))
            assert reply["choices"][0]["message"]["content"] == generated.ANSWERS[colour, "<OD>"]
