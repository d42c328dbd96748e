"""Starts the real engine on the mocked card, from the product's own config. Once in a process."""

import hashlib
import importlib
import os
from contextlib import contextmanager
from dataclasses import replace

import torch
import triton
from vllm import LLMEngine, distributed
from vllm.config import CompilationMode, CUDAGraphMode
from vllm.renderers import hf
from vllm.v1.worker import gpu_worker

from tests.cards import mock, watch
from vlmserve.deployments.engine.generate import sampling_params
from vlmserve.deployments.engine.start import engine_config
from vlmserve.deployments.placement.cards import card_here
from vlmserve.processors.messages import Chat
from vlmserve.processors.prepare import with_sampling
from vlmserve_models.inputs.prompts import engine_input

# Imported once here, and not in each test's process.
for name in (
    "tilelang",
    "vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors",
    "vllm.model_executor.warmup.minimax_m3_msa_warmup",
    "vllm.v1.worker.gpu.model_runner",
    "vllm.v1.worker.gpu_model_runner",
    "vlmserve_models.patches.card_worker",
    "vlmserve_models.dots_ocr",
    "vlmserve_models.florence2.model",
    "vlmserve_models.idefics3",
):
    importlib.import_module(name)


@contextmanager
def started(config, device, meter):
    """Compiling and capturing graphs need a card, so every step runs as it is written."""
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    mock.power_on(meter)
    torch.compiler.set_stance("force_eager")
    hf.maybe_make_thread_pool = lambda tokenizer, *args: tokenizer  # seconds, for unused copies
    config.load_config.device = device
    config.compilation_config.mode = CompilationMode.NONE
    config.compilation_config.cudagraph_mode = CUDAGraphMode.NONE
    config.parallel_config.distributed_executor_backend = "uni"
    gpu_worker.init_worker_distributed_environment = as_first_rank
    if device == "meta":
        triton.runtime.JITFunction.run = lambda *args, **kwargs: None
        torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True
    with watch.Redirect(device, meter.waits), meter:
        engine = LLMEngine.from_vllm_config(config, disable_log_stats=True)
        if device == "meta":
            _no_token_within_a_prompt(engine.engine_core.engine_core.scheduler)
        yield engine


def _no_token_within_a_prompt(scheduler):
    """A kernel counts each request's new tokens, and a count that is read from meta is one."""
    schedule, update = scheduler.schedule, scheduler.update_from_output

    def noting(*args):
        step = schedule(*args)
        step.within = [
            i for i in step.num_scheduled_tokens if scheduler.requests[i].is_prefill_chunk
        ]
        return step

    def dropping(step, output):
        for id_ in step.within:
            output.sampled_token_ids[output.req_id_to_index[id_]] = []
        return update(step, output)

    scheduler.schedule, scheduler.update_from_output = noting, dropping


def as_first_rank(config, rank, address, *args):
    """Of however many the config has. It holds its part, and the others' answers are its own."""
    distributed.init_distributed_environment(1, 0, address, 0, "gloo")
    distributed.parallel_state.GroupCoordinator.__init__ = _without_communicator(
        distributed.parallel_state.GroupCoordinator.__init__
    )
    distributed.initialize_model_parallel(1, backend="gloo")
    group, ranks = distributed.get_tp_group(), config.parallel_config.tensor_parallel_size
    group.world_size = ranks
    group.all_reduce = torch.clone
    group.all_gather = lambda tensor, dim=-1: torch.cat([tensor] * ranks, dim)


def _without_communicator(init):
    return lambda *args, **kwargs: init(*args, **kwargs | {"use_device_communicator": False})


def config_for(model, size):
    return engine_config(model, size, card_here())


class Caller:
    """Sends requests as Preprocess and the Engine do."""

    def __init__(self, model, engine):
        self.model, self.engine, self.sent = model, engine, 0
        self.prompter = model.prompter

    def send(self, image, text, copies=1, **sampling):
        """Each copy passes for another image. Returns the length of the prompt."""
        chat = Chat.about_image(text)
        if image is None:
            chat.messages[0]["content"].pop(0)
        prompt = self.prompter.build(chat, [self.prompter.pixels(image)] if image else [])
        prompt = with_sampling(self.model, prompt, sampling)
        for _ in range(copies):
            digest = hashlib.sha256(str(self.sent).encode()).hexdigest()
            images = tuple((replace(pixels, digest=digest), at) for pixels, at in prompt.images)
            rendered = prompt.rendered and prompt.rendered | {"mm_hashes": {"image": [digest]}}
            copy = replace(prompt, images=images, rendered=rendered)
            inputs = engine_input(copy, self.engine.model_config.dtype) | {"cache_salt": digest}
            self.engine.add_request(
                str(self.sent), inputs, sampling_params(prompt.sampling, 0, eager=True)
            )
            self.sent += 1
        return len(prompt.ids)

    def answers(self):
        """The ids of all that have been sent."""
        ids = {}
        while self.engine.has_unfinished_requests():
            for output in self.engine.step():
                ids.setdefault(int(output.request_id), []).extend(output.outputs[0].token_ids)
        return [ids[number] for number in sorted(ids)]
