"""vLLM's GPU worker, sizing its cache by what this process holds.

vLLM goes by the whole card's free memory, so a neighbour that starts, grows or ends meanwhile would
shrink the cache, swell it, or stop the start.
"""

import torch
from vllm.config import set_current_vllm_config
from vllm.utils.flashinfer import has_flashinfer
from vllm.v1.attention.backends.flashinfer import FlashInferBackend
from vllm.v1.worker.gpu_worker import Worker

from vlmserve.patching import relies_on
from vlmserve.processors.families.footprint import FILLED, GRAPH_BYTES, SAMPLER_BYTES

relies_on(Worker.init_device, "self.requested_memory = ")
relies_on(FlashInferBackend.supports_compute_capability, "capability >= ")


class CardWorker(Worker):
    def init_device(self) -> None:
        super().init_device()
        if not has_flashinfer():
            # vLLM would still pick its attention on a B200 or for an 8-bit cache, and need nvcc.
            FlashInferBackend.supports_compute_capability = classmethod(lambda *_: False)
        # torch keeps freed memory until it meets a limit, and would grow into a neighbour's share.
        share = self.cache_config.gpu_memory_utilization / FILLED
        if share < 1 and not self.cache_config.kv_cache_memory_bytes:
            torch.cuda.set_per_process_memory_fraction(share, self.device)

    @torch.inference_mode()
    def determine_available_memory(self) -> int:
        if self.cache_config.kv_cache_memory_bytes:
            return super().determine_available_memory()
        with set_current_vllm_config(self.vllm_config):
            self.model_runner.profile_run()  # the first run compiles, which takes memory of its own
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
            self.model_runner.profile_run()
        peak = torch.cuda.max_memory_allocated(self.device)
        torch.cuda.empty_cache()
        # The profile samples with no penalties, filters or logprobs, and captures no graphs.
        logits = self.scheduler_config.max_num_seqs * self.model_config.get_vocab_size()
        graphs = 0 if self.model_config.enforce_eager else GRAPH_BYTES
        needed = peak + SAMPLER_BYTES * logits + graphs
        if needed >= self.requested_memory:
            raise ValueError(
                f"it needs {needed / 2**30:.1f} GiB of the card before any cache, and may use "
                f"{self.requested_memory / 2**30:.1f}. Raise `gpu_share` or "
                "`tensor_parallel_size`, or put fewer models on the card."
            )
        return int(self.requested_memory - needed)
