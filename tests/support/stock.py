"""Stock vLLM's greedy answers, without our plugin: python -m tests.support.stock JOB"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT


def chat(tmp_path, source, conversations, max_tokens, **engine):
    job = tmp_path / "stock.json"
    job.write_text(json.dumps([str(source), conversations, max_tokens, engine]))
    environment = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_HOST_IP": "127.0.0.1"}
    subprocess.run(
        [sys.executable, "-m", __name__, job],
        env=os.environ | environment | {"VLLM_PLUGINS": ""},
        cwd=ROOT,
        check=True,
    )
    return json.loads(job.read_text())


def main(job):
    from vllm import LLM, SamplingParams

    source, conversations, max_tokens, options = json.loads(job.read_text())
    llm = LLM(source, enforce_eager=True, kv_cache_memory_bytes=2**30, **options)
    params = SamplingParams(temperature=0, max_tokens=max_tokens, skip_special_tokens=False)
    outputs = llm.chat(conversations, params)
    answers = [{"text": o.outputs[0].text, "prompt": o.prompt_token_ids} for o in outputs]
    job.write_text(json.dumps(answers))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
