"""`vlmserve up` as a user runs and stops it."""

import ipaddress
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.support import data_url, ok
from tests.support.florence import picture
from tests.support.tools import eventually

COMMIT = "a" * 40


def as_florence_large(checkpoint, cache):
    """Variables under which the hub's Florence-2-large is this checkpoint."""
    repository = cache / "models--microsoft--Florence-2-large"
    shutil.copytree(checkpoint, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


def detect(url):
    body = {"image": data_url(picture("red")), "task": "<OD>"}
    return ok(httpx.post(f"{url}/v1/tasks", json=body, timeout=60, trust_env=False))


@contextmanager
def up(command, stop_with, **options):
    """When the block ends: it has kept to loopback, and the signal leaves nothing of it behind."""
    shared_memory = set(os.listdir("/dev/shm"))  # noqa: PTH208
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process.stdout
            started, home, sockets = eventually(lambda: _with_replicas(process.pid))
            ends = {
                end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end
            }
            assert ends and all(ipaddress.ip_address(end).is_loopback for end in ends)
        finally:
            process.send_signal(stop_with)
        assert process.stdout.read() == ""
    assert process.returncode == (-signal.SIGKILL if stop_with == signal.SIGKILL else 0)
    psutil.wait_procs(started, timeout=20)
    assert not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert not home.exists()
    assert set(os.listdir("/dev/shm")) <= shared_memory  # noqa: PTH208


def _with_replicas(pid):
    with suppress(psutil.Error):
        started = psutil.Process(pid).children(recursive=True)
        if any("ServeRep" in child.name() for child in started):
            home = Path(psutil.Process(pid).children()[0].environ()["HOME"])
            return started, home, [c for child in started for c in child.net_connections()]
    return None
