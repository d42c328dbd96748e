"""Outside programs that some tests run, each on loopback and ended by its own id."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from vlmserve.deployments.cluster.processes import end_session


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH; .ci/run installs it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def started(*command, **options):
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        end_session(process.pid)
        process.wait()


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.25)
    return found


def output_of(language, code, folder):
    """Run a snippet as a user would, with this environment active."""
    strict = 'set -eo pipefail; curl() { command curl -sS --fail-with-body --noproxy "*" "$@"; }\n'
    command = ["bash", "-c", strict + code] if language == "sh" else [sys.executable, "-c", code]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, (code, done.stdout, done.stderr)
    return done.stdout
