"""Runs an engine with no service around it: python -m tests.support.offline JOB"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from PIL import Image

from tests.support import ROOT
from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.config import ModelConfig
from vlmserve.deployments.placement import sizing
from vlmserve.processors.messages import Chat
from vlmserve.processors.prepare import with_sampling


def generate(tmp_path, source, prompts, max_tokens, every=0, **engine):
    """Each (image, instruction)'s output `ids`, and more. One is sent `every` so many steps."""
    for number, (image, _) in enumerate(prompts):
        image.save(tmp_path / f"{number}.png")
    job = tmp_path / "job.json"
    texts = [text for _, text in prompts]
    job.write_text(json.dumps([str(source), texts, max_tokens, every, engine]))
    subprocess.run([sys.executable, "-m", __name__, job], cwd=ROOT, check=True)
    return SimpleNamespace(**json.loads(job.read_text()))


def start(source, **options):
    """The model, and its engine in this process, which should then be one of its own."""
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_HOST_IP="127.0.0.1")
    from vllm import LLMEngine

    from vlmserve.deployments.engine.start import engine_config

    options = {"dtype": "float32", "kv_cache_memory_bytes": 2**28, **options}
    model = ServedModel.resolve(ModelConfig(source=str(source), engine=options))
    config = engine_config(model, sizing.on_cpu(model), None)
    return model, LLMEngine.from_vllm_config(config, disable_log_stats=True)


def main(job):
    source, texts, max_tokens, every, options = json.loads(job.read_text())
    model, engine = start(source, skip_mm_profiling=False, **options)
    from vlmserve.deployments.engine.generate import sampling_params
    from vlmserve_models.inputs.prompts import engine_input

    if engine.model_config.enforce_eager:  # a GPU does this as it starts, and a CPU would not
        engine.collective_rpc(lambda worker: worker.model_runner.profile_run())
    compiled = dict(torch._dynamo.utils.counters["inductor"])
    requests = engine.engine_core.engine_core.scheduler.requests
    ids, preempted, first_steps, step = [], set(), {}, 0
    while len(ids) < len(texts) or engine.has_unfinished_requests():
        while (number := len(ids)) < len(texts) and number * every <= step:
            pixels = model.prompter.pixels(Image.open(job.with_name(f"{number}.png")))
            prompt = model.prompter.build(Chat.about_image(texts[number]), [pixels])
            fields = with_sampling(model, prompt, {"max_tokens": max_tokens}).sampling
            params = sampling_params(fields, 0, eager=True)
            engine.add_request(str(number), engine_input(prompt, None), params)
            ids.append([])
        for output in engine.step():
            ids[int(output.request_id)] += output.outputs[0].token_ids
            first_steps.setdefault(output.request_id, step)
        preempted |= {name for name, request in requests.items() if request.num_preemptions}
        step += 1
    found = {"ids": ids, "preempted": len(preempted), "first_steps": list(first_steps.values())}
    job.write_text(json.dumps(found | {"compiled": compiled, "graphs": _tower_graphs()}))


def _tower_graphs():
    from torch._dynamo.eval_frame import _debug_get_cache_entry_list

    from vlmserve_models.florence2 import davit

    functions = davit._downsample, davit._pair
    return sum(len(_debug_get_cache_entry_list(f.__wrapped__.__code__)) for f in functions)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
