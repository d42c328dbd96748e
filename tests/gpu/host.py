"""What this machine has, and what a run could and could not show with that."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import torch
from huggingface_hub import snapshot_download

from tests.support import ROOT, serving, weightless
from vlmserve.processors.families.checkpoint import Checkpoint
from vlmserve.protocol.errors import ServeError

CARD = torch.cuda.get_device_name() if torch.cuda.is_available() else None
SHOWN, UNSHOWN = [], []


def has_weights(source, fetch=False):
    """Only small models are worth fetching within a part's ten minutes."""
    try:
        folder = Checkpoint(snapshot_download(source, local_files_only=not fetch)).folder
    except Exception:  # the hub client raises a dozen unrelated types
        return False
    return any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))


def with_weights(model, folder, fetch=False):
    """A config's model, with dummy weights if need be. None if not even its config can be had."""
    source = model["source"]
    if has_weights(source, fetch):
        return model
    UNSHOWN.append(f"right answers from {source}: its weights are not in the hub cache")
    try:
        Checkpoint(stand_in := weightless.stand_in(source, folder)).pinned()
    except ServeError:
        UNSHOWN.append(f"{source} at all: its config and tokenizer are not in the hub cache")
        return None
    return model | {"source": stand_in, "engine": {"load_format": "dummy"}}


@contextmanager
def timed_service(*models, **args):
    start = time.monotonic()
    with serving(*models, **args) as http:
        SHOWN.append(f"Started on {CARD or 'the CPU'} in {time.monotonic() - start:.0f} s")
        yield http


def benchmark(work, target, folder):
    """Its first row. Speed is reported and never asserted, since hosts differ."""
    command = [sys.executable, "-m", "benchmarks.speed", work, "--output", folder / "speed.json"]
    command += [] if CARD else ["--rehearsal", "--rounds", "1"]
    SHOWN.append(subprocess.check_output(command, cwd=ROOT, text=True))
    row = json.loads((folder / "speed.json").read_text())["rows"][0]
    if CARD:
        SHOWN.append(f"{row['ratios']['per_second']:.2f}x on {CARD}; an H100's target is {target}x")
    return row
