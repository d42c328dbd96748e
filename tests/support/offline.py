"""Runs vLLM in this process and prints the ids it writes: python -m tests.support.offline JOB"""

import json
import os
import subprocess
import sys
from pathlib import Path

from PIL import Image

from processors.messages import Chat
from tests.support import ROOT, family_at


def generate(tmp_path, source, prompts, max_tokens, **engine):
    """Each (image, instruction)'s output ids, and how many were preempted. All run at once."""
    for number, (image, _) in enumerate(prompts):
        image.save(tmp_path / f"{number}.png")
    job = tmp_path / "job.json"
    job.write_text(json.dumps([str(source), [text for _, text in prompts], max_tokens, engine]))
    subprocess.run([sys.executable, "-m", __name__, job], cwd=ROOT, check=True)
    return json.loads(job.read_text())


def start(family, **options):
    """An engine in this process, which should then be one of its own."""
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_HOST_IP="127.0.0.1")
    from vllm import EngineArgs, LLMEngine
    from vllm.platforms import current_platform

    options = {"dtype": "float32", "kv_cache_memory_bytes": 2**28, **family.engine_args, **options}
    if current_platform.is_cpu():
        options["worker_cls"] = "vlmserve_models.cpu_worker.EagerCPUWorker"
    source = family.checkpoint.source
    return LLMEngine.from_engine_args(
        EngineArgs(source, enforce_eager=True, mm_processor_cache_gb=0, **options)
    )


def main(job):
    source, texts, max_tokens, options = json.loads(job.read_text())
    engine = start(family := family_at(source), **options)
    from deployments.writer import sampling_params
    from vlmserve_models.inputs import engine_input

    # What a GPU does as it starts, and a CPU otherwise never would.
    engine.collective_rpc(lambda worker: worker.model_runner.profile_run())
    for number, text in enumerate(texts):
        pixels = family.preprocess(Image.open(job.with_name(f"{number}.png")))
        prompt = family.build_prompt(Chat.about_image(text), [pixels])
        sampling = family.sampling_for(prompt, family, {"max_tokens": max_tokens})
        engine.add_request(str(number), engine_input(prompt, None), sampling_params(sampling, 0, eager=True))
    ids, preempted = {}, set()
    requests = engine.engine_core.engine_core.scheduler.requests
    while engine.has_unfinished_requests():
        for output in engine.step():
            ids.setdefault(int(output.request_id), []).extend(output.outputs[0].token_ids)
        preempted |= {name for name, request in requests.items() if request.num_preemptions}
    job.write_text(json.dumps([[ids[number] for number in range(len(texts))], len(preempted)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
