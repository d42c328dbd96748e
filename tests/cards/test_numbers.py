import json
import os
import subprocess
import sys

from tests.cards import mock
from tests.support import ROOT, extremes, florence
from vlmserve.deployments.http.schemas.chat import SamplingFields

SIDE = 96  # the interpreter takes milliseconds for each position


def saved_with_its_answers(folder):
    model = florence.untrained(spread=0.4)
    florence.IMAGE_SETTINGS["size"] = {"width": SIDE, "height": SIDE}
    florence.save_native(model, folder)
    return florence.reference(model, 6, florence.PROMPTS_AT_ONCE[:4])


def test_the_gpu_runner_gives_transformers_tokens_and_outlives_every_field(tmp_path):
    expected = mock.on("T4", saved_with_its_answers, tmp_path)
    command = [sys.executable, "-m", "tests.cards.interpreted", tmp_path]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    printed = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    found = json.loads(printed[printed.rindex('{"greedy"') :].splitlines()[0])

    assert found["greedy"] == expected
    assert len({tuple(ids) for ids in expected}) == 4, "a mix-up must change the answers"
    assert {name for fields in extremes.ACCEPTED for name in fields} >= {
        *SamplingFields.model_fields
    }
    assert len(found["extremes"]) == len(extremes.ACCEPTED)
    assert all(0 <= id_ < florence.IMAGE_ID for ids in found["extremes"] for id_ in ids)
    # Without our check, this request would have been the engine's end.
    assert "Too many total bad word tokens" in found["unchecked"]
