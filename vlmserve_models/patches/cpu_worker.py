"""vLLM's CPU worker, for engines that are not compiled.

vLLM leaves norms and gates to the compiler. Without one, each is a dozen small operations, though
it ships a kernel for both.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers import linear, utils
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.v1.worker.cpu_worker import CPUWorker

from vlmserve.patching import relies_on

relies_on(RMSNorm.forward_native, "residual", "self.variance_size_override")
# For `loading.keep_weight` and `use_kernel`, which only a CPU needs.
relies_on(linear, 'getattr(layer, "_cpu_skip_gemm_dispatch", False)')
relies_on(utils, "return layer.cpu_linear(x, weight, bias)")


class EagerCPUWorker(CPUWorker):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)
        if not self.model_config.enforce_eager:
            return
        # vLLM would still compile its sampler, with C++, for ten seconds of a caller's request.
        torch.compiler.set_stance("force_eager")
        for layer in self.get_model().modules():
            if type(layer) is SiluAndMul:
                layer.forward = partial(_gate, layer)
            elif type(layer) is RMSNorm and layer.has_weight and not layer.variance_size_override:
                layer.forward = partial(_norm, layer, layer.weight.data, layer.variance_epsilon)


def _fits(x: Tensor, multiple: int) -> bool:
    """The kernels take whole vectors of 16 or 32 values, in plain rows."""
    return x.ndim == 2 and x.is_contiguous() and x.shape[1] % multiple == 0


def _gate(layer: SiluAndMul, x: Tensor) -> Tensor:
    if not _fits(x, 64):
        return layer.forward_native(x)
    out = x.new_empty(x.shape[0], x.shape[1] // 2)
    torch.ops._C.silu_and_mul(out, x)
    return out


def _norm(
    layer: RMSNorm, weight: Tensor, epsilon: float, x: Tensor, residual: Tensor | None = None
) -> Any:
    if residual is None or not (
        _fits(x, 32) and _fits(residual, 32) and x.dtype == residual.dtype == weight.dtype
    ):
        return layer.forward_native(x, residual)
    torch.ops._C.fused_add_rms_norm(x, residual, weight, epsilon)
    return x, residual
