import subprocess

import yaml

from tests.support import ROOT
from tests.support.tools import tool

OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())


def build(folder):
    text = subprocess.check_output([tool("kustomize"), "build", ROOT / "k8s" / folder])
    return {item["kind"]: item for item in yaml.safe_load_all(text)}
