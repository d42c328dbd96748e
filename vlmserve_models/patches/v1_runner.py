"""All that depends on vLLM's V1 model runner, which CPUs use and later versions drop.

It encodes new requests in the scheduler's order and writes the result to the cross-attention cache
in the batch's order. After a preemption the two differ, and callers get each other's images.
"""

from functools import cache, wraps
from typing import Any

from vlmserve.patching import relies_on


@cache
def encode_in_batch_order() -> None:
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    relies_on(GPUModelRunner._batch_mm_inputs_from_scheduler, "in scheduled_encoder_inputs.items()")
    original = GPUModelRunner._execute_mm_encoder

    @wraps(original)
    def in_order(runner: Any, scheduled: Any) -> Any:
        inputs, rows = scheduled.scheduled_encoder_inputs, runner.input_batch.req_id_to_index
        scheduled.scheduled_encoder_inputs = {i: inputs[i] for i in sorted(inputs, key=rows.get)}
        return original(runner, scheduled)

    GPUModelRunner._execute_mm_encoder = in_order
