"""Starting and stopping, as users do: `serve run` and `vlmserve up`."""

import ipaddress
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
import torch

from deployments.processes import end_session
from processors.errors import ServeError
from tests.support import ROOT, data_url, ok, serve_file
from tests.support import florence as generated
from vlmserve.service import local_environment, running

BIN = Path(sys.executable).parent


def detect(url):
    body = {"image": data_url(generated.picture("red")), "task": "<OD>"}
    return ok(httpx.post(f"{url}/v1/tasks", json=body, timeout=60, trust_env=False))


def alive(processes):
    psutil.wait_procs(processes, timeout=20)
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_serve_run_with_the_shipped_config(florence, tmp_path):
    repository, commit = tmp_path / "models--microsoft--Florence-2-large", "a" * 40
    shutil.copytree(florence, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    url = "http://127.0.0.1:8000"
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        hub = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
        process = subprocess.Popen(
            [BIN / "serve", "run", "configs/florence.yaml"],
            cwd=ROOT,
            env=local_environment(Path(home)) | hub,
            start_new_session=True,
        )
        try:
            states = set()
            for _ in range(300):
                time.sleep(1)
                with suppress(httpx.TransportError, ValueError, KeyError):
                    health = httpx.get(f"{url}/health", trust_env=False)
                    states.add((health.status_code, health.json()["models"]["florence"]))
                    if health.json()["status"] == "ok" or (503, "failed") in states:
                        break
            assert states == {(503, "starting"), (200, "ready")}
            reply = detect(url)
            assert reply["model"] == "florence"
            assert reply["results"][0]["regions"][0]["box"] == [20.1, 20.05, 100.1, 80.05]
            models = ok(httpx.get(f"{url}/v1/models", trust_env=False))
            assert models["data"][0]["revision"] == commit
        finally:
            end_session(process.pid)
            process.wait()


@pytest.mark.parametrize(
    ("number", "when"),
    [(signal.SIGTERM, "ready"), (signal.SIGINT, "loading"), (signal.SIGKILL, "loading")],
)
def test_up_stays_on_loopback_and_stops_all_it_started(florence, number, when):
    shared_memory = set(os.listdir("/dev/shm"))  # noqa: PTH208
    command = [BIN / "vlmserve", "up", "--model", florence, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            family = psutil.Process(process.pid)
            if when == "ready":
                line = process.stdout.readline()
                assert line.startswith("vlmserve is ready at http://127.0.0.1:")
                assert detect(line.split()[-1])["results"][0]["regions"][0]["label"] == "red"
            for _ in range(120):
                with suppress(psutil.Error):
                    started = family.children(recursive=True)
                    if any("ServeRep" in child.name() for child in started):
                        home = Path(family.children()[0].environ()["HOME"])
                        sockets = [c for child in started for c in child.net_connections()]
                        break
                time.sleep(1)
            addresses = {end.ip for c in sockets for end in (c.laddr, c.raddr) if end}
            assert addresses
            assert all(
                ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses
            )
        finally:
            process.send_signal(number)
        assert process.stdout.read() == ""
    assert process.returncode == (-signal.SIGKILL if number == signal.SIGKILL else 0)
    assert not alive(started)
    assert not home.exists()
    assert set(os.listdir("/dev/shm")) <= shared_memory  # noqa: PTH208


def test_asking_for_a_card_that_is_not_there_does_not_wait(florence):
    file = serve_file({"source": str(florence)}, device="gpu", accelerator_type="T4")
    file["applications"][0]["args"]["models"][0]["tensor_parallel_size"] = 64
    with pytest.raises(ServeError, match="needs 64 T4 cards"), running(file):
        pass


def test_up_names_missing_and_unknown_tensors(tmp_path):
    def damage(tensors):
        del tensors["language_model.model.decoder.layers.1.self_attn.k_proj.bias"]
        tensors["extra.lora_A.weight"] = torch.zeros(2)

    folder = generated.save_microsoft(generated.untrained(), tmp_path, damage)
    command = [BIN / "vlmserve", "up", "--model", folder, "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (1, "")
    assert "1 missing (decoder.layers.1.self_attn.k_proj.bias)" in done.stderr
    assert "1 unknown (extra.lora_A.weight)" in done.stderr
    assert "Traceback" not in done.stderr
