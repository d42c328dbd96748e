"""Changes to the part of vLLM that runs in our own process."""

from vllm.model_executor.models import registry
from vllm.renderers import BaseRenderer
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import core, core_client

from vlmserve.patching import relies_on
from vlmserve_models.patches.failures import WORKER_LOST

relies_on(core_client, "._renderer.start_mm_warmup_in_background()")
relies_on(core, "logger.exception(", f'RuntimeError("{WORKER_LOST[0]}")')  # for `failures`
relies_on(registry, "mi = _run_in_subprocess(")
relies_on(SamplingParams.bad_words_token_ids.fget, "return self._bad_words_token_ids")


def skip_renderer_warm_up() -> None:
    """The engine renders no prompts, and this would hold up its first requests for seconds."""
    BaseRenderer.start_mm_warmup_in_background = lambda _: None


def inspect_models_here() -> None:
    """vLLM inspects a model's class in a new process, only to keep CUDA out of this one."""
    registry._run_in_subprocess = lambda inspect: inspect()


def set_bad_word_ids(params: SamplingParams, ids: list[list[int]]) -> None:
    """vLLM takes only words, and would encode them without the tokens that a family adds."""
    params._bad_words_token_ids = ids or None
