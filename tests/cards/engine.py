"""Starts the real engine on the mocked card, from the product's own config. Once in a process."""

import hashlib
import os
from contextlib import contextmanager
from dataclasses import replace

import torch

from deployments import llm, writer
from deployments.cards import card_here
from deployments.renderer import Renderer
from processors.messages import Chat
from tests.cards import mock, watch
from vlmserve_models.inputs import engine_input


@contextmanager
def started(config, device, meter):
    """Compiling and capturing graphs need a card, so every step runs as it is written."""
    import triton
    from vllm import LLMEngine
    from vllm.config import CompilationMode, CUDAGraphMode
    from vllm.v1.worker import gpu_worker

    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    mock.power_on(meter)
    torch.compiler.set_stance("force_eager")
    config.load_config.device = device
    config.compilation_config.mode = CompilationMode.NONE
    config.compilation_config.cudagraph_mode = CUDAGraphMode.NONE
    config.parallel_config.distributed_executor_backend = "uni"
    gpu_worker.init_worker_distributed_environment = _as_first_rank
    if device == "meta":
        triton.runtime.JITFunction.run = lambda *args, **kwargs: None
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
        step.within = [i for i in step.num_scheduled_tokens if scheduler.requests[i].is_prefill_chunk]
        return step

    def dropping(step, output):
        for id_ in step.within:
            output.sampled_token_ids[output.req_id_to_index[id_]] = []
        return update(step, output)

    scheduler.schedule, scheduler.update_from_output = noting, dropping


def _as_first_rank(config, *args):
    """Of however many the config has. It holds its part, and the others' answers are its own."""
    from vllm import distributed

    distributed.init_distributed_environment(1, 0, args[1], 0, "gloo")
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
    return llm.engine_config(model, size, card_here())


class Caller:
    """Sends requests as Preprocess and the Engine do."""

    def __init__(self, model, engine):
        self.family, self.engine, self.sent = model.family, engine, 0
        self.prompter = Renderer(model) if model.family.rendered_by_vllm else model.family

    def send(self, image, text, copies=1, **sampling):
        """Each copy passes for another image. Returns the length of the prompt."""
        chat = Chat.about_image(text)
        if image is None:
            chat.messages[0]["content"].pop(0)
        prompt = self.prompter.build_prompt(chat, [self.family.preprocess(image)] if image else [])
        fields = self.family.sampling_for(prompt, self.prompter, sampling)
        for _ in range(copies):
            digest = hashlib.sha256(str(self.sent).encode()).hexdigest()
            images = tuple((replace(pixels, digest=digest), at) for pixels, at in prompt.images)
            rendered = prompt.rendered and prompt.rendered | {"mm_hashes": {"image": [digest]}}
            copy = replace(prompt, images=images, rendered=rendered)
            inputs = engine_input(copy, self.engine.model_config.dtype) | {"cache_salt": digest}
            self.engine.add_request(str(self.sent), inputs, writer.sampling_params(fields, 0, eager=True))
            self.sent += 1
        return len(prompt.ids)

    def answers(self):
        """The ids of all that have been sent."""
        ids = {}
        while self.engine.has_unfinished_requests():
            for output in self.engine.step():
                ids.setdefault(int(output.request_id), []).extend(output.outputs[0].token_ids)
        return [ids[number] for number in sorted(ids)]
