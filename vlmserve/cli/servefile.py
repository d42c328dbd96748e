"""The Ray Serve file that the command line runs."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from vlmserve.protocol.errors import ServeError, unknown

BUILDER = "vlmserve.deployments.app:build"


def bundled() -> dict[str, Any]:
    root = resources.files("vlmserve") / "configs"
    files = [("", f) for f in root.iterdir()] + [("gpu/", f) for f in (root / "gpu").iterdir()]
    return {at + f.name.removesuffix(".yaml"): f for at, f in files if f.name.endswith(".yaml")}


def compose(config: str | None, models: Sequence[str], port: int | None) -> dict[str, Any]:
    """A file or a bundled config, with `models` in place of its own if any are given."""
    empty = {"applications": [{"name": "vlmserve", "import_path": BUILDER, "args": {}}]}
    file: dict[str, Any] = load(config) if config else empty
    # The short name would be looked for in a `deployments` folder of the user's own.
    if file["applications"][0]["import_path"] == BUILDER.removeprefix("vlmserve."):
        file["applications"][0]["import_path"] = BUILDER
    if models:
        args_of(file)["models"] = [{"source": source} for source in models]
    # Serve's own default would listen on every address.
    file["http_options"] = {"host": "127.0.0.1", "port": 8000} | (file.get("http_options") or {})
    if port is not None:
        file["http_options"]["port"] = port
    return file


def load(config: str) -> dict[str, Any]:
    path = Path(config) if Path(config).is_file() else bundled().get(config)
    if path is None:
        raise ServeError(f"{unknown('config', config, sorted(bundled()))} Or name a YAML file.")
    try:
        file: dict[str, Any] = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ServeError(f"{config} is not valid YAML: {error}") from None
    args_of(file)
    return file


def args_of(file: Any) -> dict[str, Any]:
    match file:
        case {"applications": [{"import_path": str(), "args": dict() as args}]}:
            return args
    raise ServeError(
        f"The config must list one application, with `import_path: {BUILDER}` and `args`, "
        "as configs/florence.yaml does."
    )
