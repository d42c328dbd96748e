"""The process behind `vlmserve up`: starts Ray, deploys a Serve file, and reports on a pipe.

It stops everything when its standard input closes, so that it cannot outlive its parent.
"""

import json
import os
import re
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from pydantic import ValidationError
from ray import serve
from ray.serve import scripts
from ray.serve.schema import ServeDeploySchema

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.cluster.processes import end_session
from vlmserve.deployments.config import AppConfig
from vlmserve.protocol.errors import ServeError, explain


def check_serve_file(file: dict[str, Any]) -> None:
    try:
        kept = ServeDeploySchema.model_validate(file).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ServeError(f"Bad config: {explain(error)}") from None
    for key in _dropped(file, kept):
        raise ServeError(
            f"Bad config: Ray Serve has no key `{key}`. Check its spelling and indent."
        )


def _dropped(given: Any, kept: Any, at: str = "") -> Iterator[str]:
    """Keys that Serve's schema would ignore in silence."""
    if isinstance(given, list) and isinstance(kept, list):
        given, kept = dict(enumerate(given)), dict(enumerate(kept))
    if isinstance(given, dict) and isinstance(kept, dict):
        for key, value in given.items():
            yield from _dropped(value, kept[key], f"{at}{key}.") if key in kept else [f"{at}{key}"]


def deploy(path: Path, report: Callable[[str, str], None]) -> None:
    file = json.loads(path.read_text())
    check_serve_file(file)
    config = AppConfig.parse(file["applications"][0]["args"])
    report("status", "Reading the models' configs")
    # The builder does this too, but here a wrong name fails before Ray has been started.
    names = {model.deployment: model.name for model in map(ServedModel.resolve, config.models)}

    report("status", "Starting Ray")
    ray.init(address="local", namespace="serve", include_dashboard=False)
    scripts.run.main(
        [str(path), "--non-blocking", "--app-dir", str(path.parent)], standalone_mode=False
    )
    while True:
        time.sleep(0.25)
        for app in serve.status().applications.values():
            if app.status == "RUNNING":
                return
            if app.status == "DEPLOY_FAILED":
                failed = [d.message for d in app.deployments.values() if d.status == app.status]
                raise ServeError(_cause([*failed, app.message][0]))
            waiting = [n for n, d in app.deployments.items() if d.status != "HEALTHY"]
            loading = [names[name] for name in waiting if name in names]
            report("status", f"Loading {', '.join(loading)}" if loading else "Starting the stages")


def _cause(traceback: str) -> str:
    """Our own message from the end of a traceback, or else all of it."""
    return re.split(r"^vlmserve\.protocol\.errors\.ServeError: ", traceback, flags=re.MULTILINE)[
        -1
    ].strip()


def main(path: Path, pipe: int) -> None:
    os.set_inheritable(pipe, False)

    def report(kind: str, message: str) -> None:
        os.write(pipe, json.dumps([kind, message]).encode() + b"\n")

    def stop_with_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    threading.Thread(target=stop_with_parent, daemon=True).start()
    serving = False
    try:
        deploy(path, report)
        report("ready", "")
        serving = True
        threading.Event().wait()
    except KeyboardInterrupt:
        pass
    except Exception as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        report("failed", str(error) if isinstance(error, ServeError) else repr(error))
        raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if serving:
            serve.shutdown()  # lets running requests finish
        ray.shutdown()
        end_session(os.getpid())
        shutil.rmtree(path.parent, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
