import importlib

import pytest
from ray.serve._private.router import AsyncioRouter
from vllm.v1.structured_output import StructuredOutputManager

from tests.support import ROOT


def changed(*args):
    """Stands for the same function in another release."""


@pytest.mark.parametrize(
    ("patch", "owner", "name"),
    [
        ("vlmserve.deployments.cluster.patches", AsyncioRouter, "_route_and_send_request_once"),
        ("vlmserve_models.patches.grammars", StructuredOutputManager, "grammar_init"),
    ],
)
def test_a_patch_refuses_a_target_that_has_changed(monkeypatch, patch, owner, name):
    module = importlib.import_module(patch)
    with monkeypatch.context() as release:
        release.setattr(owner, name, changed)
        with pytest.raises(RuntimeError, match=r"vlmserve relies on .* Install the versions"):
            importlib.reload(module)
    importlib.reload(module)


def test_each_patch_to_vllm_checks_its_target():
    files = {path.stem: path.read_text() for path in ROOT.glob("vlmserve_models/patches/*.py")}
    # `failures` is imported without vLLM, so `front_end` checks for it.
    assert {n for n, text in files.items() if "relies_on(" not in text} == {"__init__", "failures"}
