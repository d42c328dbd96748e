"""Starting and stopping, as users do: `serve run` and `vlmserve up`."""

import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import torch

from tests.support import ROOT, ok, serve_file
from tests.support import florence as generated
from tests.support.up import COMMIT, as_florence_large, detect, up
from vlmserve.cli.service import local_environment, running
from vlmserve.deployments.cluster.processes import end_session
from vlmserve.protocol.errors import ServeError

BIN = Path(sys.executable).parent


def test_serve_run_with_the_shipped_config(florence, tmp_path):
    url = "http://127.0.0.1:8000"
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        process = subprocess.Popen(
            [BIN / "serve", "run", "configs/florence.yaml"],
            cwd=ROOT,
            env=local_environment(Path(home)) | as_florence_large(florence, tmp_path),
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
            assert models["data"][0]["revision"] == COMMIT
        finally:
            end_session(process.pid)
            process.wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_up_can_be_stopped_while_it_loads(florence, number):
    with up([BIN / "vlmserve", "up", "--model", florence, "--port", "0"], stop_with=number):
        pass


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
