"""Machines that could run no engine, and those that need no card."""

import json
import os
import subprocess
import sys

import pytest

from tests.cards import mock
from tests.support import ROOT, weightless
from vlmserve.cli import servefile
from vlmserve.cli.service import local_environment
from vlmserve.deployments.placement.cards import CARDS, card_here
from vlmserve.protocol.errors import ServeError


@pytest.mark.parametrize("name", sorted(CARDS.keys() & mock.KINDS.keys()))
def test_a_named_card_is_no_larger_than_the_real_one(name):
    card = mock.on(name, card_here)
    assert card.capability == CARDS[name].capability
    assert 0 <= card.gib - CARDS[name].gib < 0.2


def with_cuda(version):
    mock.driver().value = version
    card_here()


def with_compiler(name):
    os.environ["CC"] = name
    card_here()


@pytest.mark.parametrize(
    ("card", "work", "line"),
    [
        ("L4", (with_cuda, 0), "driver is missing"),
        ("L4", (with_compiler, "no-such-gcc"), "needs a C compiler .* apt-get install gcc"),
        ("V100", (card_here,), "too old for vLLM. Use a T4 or later"),
    ],
)
def test_one_line_says_what_is_lacking(card, work, line):
    with pytest.raises(ServeError, match=line) as raised:
        mock.on(card, *work)
    assert "\n" not in raised.value.message


def test_up_prints_that_line(folder, tmp_path):
    (tmp_path / "old.c").write_text("int cuDriverGetVersion(int *v) { *v = 12040; return 0; }")
    subprocess.run(["gcc", "-shared", "old.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    environment["RAY_OVERRIDE_RESOURCES"] = '{"GPU": 1}'
    source = weightless.stand_in("microsoft/Florence-2-large", folder)
    command = [sys.executable, "-m", "vlmserve", "up", "--model", source, "--port", "0"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == (
        "Error: The NVIDIA driver supports only CUDA 12, and torch and vLLM are built for CUDA 13. "
        "Install driver 580 or later."
    )


BUILD = """
import json, sys, ray
from vlmserve.deployments.app import build
hook = {"worker_process_setup_hook": "tests.cards.mock.plug_in"}
ray.init(num_gpus=1, include_dashboard=False, runtime_env=hook, log_to_driver=False)
sizes = build(json.loads(sys.argv[1]))._bound_deployment.init_args[-1]
print(*sizes.values())
ray.shutdown()
"""


def test_the_builder_asks_a_real_node_for_its_card(folder, tmp_path_factory):
    args = weightless.with_stand_ins(servefile.args_of(servefile.load("florence")), folder)
    environment = local_environment(tmp_path_factory.mktemp("r")) | {"PYTHONPATH": str(ROOT)}
    environment |= {"CUDA_VISIBLE_DEVICES": "0", "RAY_TMPDIR": os.environ["VLLM_CACHE_ROOT"]}
    command = [sys.executable, "-c", BUILD, json.dumps(args)]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert "a batch of 512, 20480 tokens a step, 1 cards" in printed


RENDER = """
import sys
from PIL import Image
from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.config import ModelConfig
from vlmserve.processors.messages import Chat
model = ServedModel.resolve(ModelConfig(source=sys.argv[1]))
pixels = model.prompter.pixels(Image.new("RGB", (640, 480)))
print(len(model.prompter.build(Chat.about_image("Hi"), [pixels]).ids))
"""


def test_preprocess_renders_on_a_worker_with_no_card_and_no_driver(folder):
    source = weightless.stand_in("mistralai/Pixtral-12B-2409", folder)
    printed = subprocess.check_output([sys.executable, "-c", RENDER, source], text=True)
    assert printed.split()[-1] == "1234"  # 41 x 30 for the image, and four for the text
