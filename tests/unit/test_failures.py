"""What the Engine learns of a subprocess that has ended."""

import subprocess
import sys

import pytest

from vlmserve_models.patches.failures import FailureRecord

CORE = """
import logging, os, signal, threading
from vlmserve_models.patches.failures import note_starting
from vlmserve_models.patches.failures import record_failures
record_failures()
note_starting(["an-earlier-one"])
note_starting(["new-0-1f"])
def fail(text):
    logging.getLogger("vllm.v1.engine.core").error("", exc_info=RuntimeError(text))
"""


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        ("fail('first'); fail('second')", "first"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "Fatal Python error: Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", ""),
        ("fail('Executor failed.')", ""),
        ("threading.Thread(target=fail, args=['one request']).start()", ""),
    ],
)
def test_a_crash_is_told_from_a_kill(tmp_path, end, cause):
    record = FailureRecord()
    with record.recording():
        subprocess.run([sys.executable, "-c", CORE + end], cwd=tmp_path)
    assert record.cause.partition("\n")[0] == cause
    assert record.implicates("new") and not record.implicates("an-earlier-one")
