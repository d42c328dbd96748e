"""Runs a private Ray cluster that stays on this machine and ends with its caller."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from vlmserve.deployments.cluster.settings import LEAN
from vlmserve.protocol.errors import ServeError

DRIVER = "vlmserve.deployments.cluster.local"


@dataclass(frozen=True)
class Service:
    url: str
    process: subprocess.Popen[bytes]
    events: IO[str]

    def wait(self, until: str | None = None, show: Callable[[str], None] = lambda _: None) -> None:
        """Return at the given event. Raise when the service fails or ends."""
        for line in self.events:
            kind, message = json.loads(line)
            if kind == until:
                return
            if kind == "failed":
                raise ServeError(message, 500, "start_failed")
            show(message)
        raise ServeError("The service ended. Run with --verbose to see its log.", 500, "ended")


def local_environment(folder: Path) -> dict[str, str]:
    """Variables that keep Ray and vLLM on loopback, and their own files in `folder`."""
    # Unless its home has this file, Ray asks three cloud metadata addresses where it is running,
    # even with usage statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = Path.home()
    from_real_home = {
        "XDG_CACHE_HOME": str(home / ".cache"),  # models, hub token, compiled kernels
        "TRITON_HOME": str(home),
        "PYTHONUSERBASE": str(home / ".local"),
    }
    return {
        **from_real_home,
        **LEAN,  # for the proxy; the stages get them wherever they run
        **{name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"},
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "RAY_TMPDIR": str(folder),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use 127.0.0.1
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


@contextmanager
def running(
    file: dict[str, Any], verbose: bool = False, show: Callable[[str], None] = lambda _: None
) -> Iterator[Service]:
    """Serve a config until the block ends. Port 0 picks a free one."""
    if not (find_spec("ray") and find_spec("vllm")):
        raise ServeError("To run models, install the `cpu` or `gpu` extra; or pass --url.")
    host = file["http_options"]["host"]
    port = _free_port(host, file["http_options"]["port"])
    with ExitStack() as stack:
        # Not under TMPDIR, which can be too long for the paths of Ray's sockets.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vlm", dir="/tmp")))
        path = folder / "serve.json"
        path.write_text(
            json.dumps(file | {"http_options": file["http_options"] | {"port": port}}, default=str)
        )
        read_end, write_end = os.pipe()
        events = stack.enter_context(os.fdopen(read_end))
        log = sys.stderr if verbose else subprocess.DEVNULL
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", DRIVER, str(path), str(write_end)],
            env=local_environment(folder),
            stdin=subprocess.PIPE,  # closes when this process ends, however it ends
            stdout=log,
            stderr=log,
            pass_fds=[write_end],
            start_new_session=True,  # Ctrl-C reaches only us, so the stop is orderly
        )
        os.close(write_end)
        stack.callback(_stop, process)
        address = "127.0.0.1" if host == "0.0.0.0" else f"[{host}]" if ":" in host else host
        service = Service(f"http://{address}:{port}", process, events)
        service.wait("ready", show)
        yield service


def _free_port(host: str, port: int) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError, TypeError) as error:
        why = f"Cannot listen on {host}:{port} ({error}). Choose another --port."
        raise ServeError(why) from None


def _stop(process: subprocess.Popen[bytes]) -> None:
    from vlmserve.deployments.cluster.processes import end_session

    try:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=40)
    finally:  # also on a second Ctrl-C
        end_session(process.pid)
        process.wait()
