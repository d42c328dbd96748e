"""vLLM's scheduler, with two additions: it admits requests in groups, and notes which are new."""

from typing import Any

from vllm.config import VllmConfig
from vllm.v1.core.sched import async_scheduler, scheduler

from vlmserve.patching import relies_on
from vlmserve_models.patches.failures import note_starting
from vlmserve_models.patches.grammars import use_each_requests_library

STEPS_BETWEEN_GROUPS = 8
relies_on(scheduler, "throttle_prefills and not self.prefill_capacity_bound")


class Scheduler(scheduler.Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # An encoder-decoder's step is neither compiled nor replayed as a graph if it admits a
        # request, and the tower is faster on many images than on one.
        self.groups = self.is_encoder_decoder and not self.vllm_config.model_config.enforce_eager
        self.steps_to_wait = 0
        self.starting: list[str] = []
        use_each_requests_library(self.structured_output_manager)

    def schedule(self, throttle_prefills: bool = False) -> Any:
        if self.steps_to_wait:
            self.steps_to_wait -= 1
            # vLLM then admits no one, unless nothing else is running.
            throttle_prefills, self.prefill_capacity_bound = True, False
        step = super().schedule(throttle_prefills)
        if self.groups and step.scheduled_encoder_inputs:
            admitted = (self.requests[id_] for id_ in step.scheduled_encoder_inputs)
            sizes = [request.get_num_encoder_embeds(0) for request in admitted]
            full = sum(sizes) + max(sizes) > self.max_num_encoder_input_tokens
            self.steps_to_wait = 0 if full else STEPS_BETWEEN_GROUPS
        starting = [i for i in step.num_scheduled_tokens if not self.requests[i].num_output_tokens]
        # Steps overlap, so an empty one says nothing of the one that is still running.
        if step.num_scheduled_tokens and starting != self.starting:
            self.starting = starting
            note_starting(starting)
        return step


class AsyncScheduler(Scheduler, async_scheduler.AsyncScheduler):
    pass


def use_our_scheduler(config: VllmConfig) -> None:
    """Unless the model or the user has chosen another."""
    settings = config.scheduler_config
    ours = AsyncScheduler if settings.async_scheduling else Scheduler
    settings.scheduler_cls = settings.scheduler_cls or f"{__name__}.{ours.__name__}"
