"""Closes a fault in vLLM's V1 model runner, which CPUs use.

It encodes new requests in the scheduler's order and writes the result to the cross-attention cache
in the batch's order. After a preemption the two differ, and callers get each other's images.
"""

from functools import cache, wraps
from typing import Any


@cache
def encode_in_batch_order() -> None:
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    original = GPUModelRunner._execute_mm_encoder

    @wraps(original)
    def in_order(runner: Any, scheduled: Any) -> Any:
        inputs, rows = scheduled.scheduled_encoder_inputs, runner.input_batch.req_id_to_index
        scheduled.scheduled_encoder_inputs = {
            id_: inputs[id_] for id_ in sorted(inputs, key=rows.get)
        }
        return original(runner, scheduled)

    GPUModelRunner._execute_mm_encoder = in_order
