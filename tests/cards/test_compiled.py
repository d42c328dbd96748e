"""Florence-2's compiled parts on fake CUDA tensors, where reading a value is an error."""

import copy
from types import SimpleNamespace

import pytest
import torch
import triton
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, scheduler
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F
from triton.backends.compiler import GPUTarget
from vllm.config import set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.utils.network_utils import get_open_port
from vllm.utils.torch_utils import set_default_torch_dtype

from tests.cards import engine, mock
from tests.support import weightless
from vlmserve.deployments.placement import sizing
from vlmserve.deployments.placement.cards import card_here

ARCHITECTURES = {"T4": 75, "A100": 80, "A10G": 86, "L4": 89, "H100": 90}


def fused_attention(q, k, v, mask=None):
    """What torch picks on each card. With no driver to ask, it would spell attention out."""
    if mock.kind().capability < (8, 0):
        return torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, mask, False)[0]
    return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v)[0]


def without_a_driver(kernels):
    """Lets Inductor write its kernels for the mocked card, and collects them."""
    for interface in (CudaInterface, CudaInterface.Worker):
        interface.get_device_properties = staticmethod(mock.properties)
        interface.current_device = staticmethod(lambda: 0)
    target = GPUTarget("cuda", ARCHITECTURES[mock.card.name], 32)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    torch.cuda.is_available = lambda: False  # or dynamo saves the card's random state
    scheduler.has_triton = lambda: True
    triton_helpers.set_driver_to_gpu = lambda: None
    CachingAutotuner.precompile = lambda kernel, *args, **kwargs: kernels.append(kernel)
    F.scaled_dot_product_attention = fused_attention


def trace(model, lowered):
    """The number of graphs, and for those at the places `lowered`, their kernels."""
    config = engine.config_for(model, *sizing.on_cards([model], card_here(), 1))
    config.model_config.hf_config.text_config.decoder_layers = 2  # they are all alike
    with set_current_vllm_config(config):
        engine.as_first_rank(config, 0, f"tcp://127.0.0.1:{get_open_port()}")
        with set_default_torch_dtype(torch.float16), torch.device("meta"):
            florence = initialize_model(config)
    assert florence.tower.compiled and not florence.decoder.do_not_compile
    graphs, kernels = [], []
    without_a_driver(kernels)

    def backend(graph, inputs):
        if len(graphs) in lowered:
            uncached = {"force_disable_caches": True, "compile_threads": 1}
            compile_fx.compile_fx(copy.deepcopy(graph), inputs, config_patches=uncached)
        graphs.append(graph)
        return graph

    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        torch.no_grad(),
        torch.compiler.set_stance(force_backend=backend),
        set_forward_context(None, config),
    ):
        for module in florence.modules():
            for name, old in module.named_parameters(recurse=False):
                new = torch.empty_strided(old.shape, old.stride(), dtype=old.dtype, device="cuda")
                module._parameters[name] = torch.nn.Parameter(new, requires_grad=False)
        decoder = torch.compile(florence.decoder.forward, fullgraph=True, dynamic=False)
        for count in (16, 2, 1):
            images = torch.empty(count, 768, 768, 3, dtype=torch.half, device="cuda")
            assert florence.tower(images.permute(0, 3, 1, 2)).shape == (count, 577, 1024)
        for count in (512, 3):
            x = torch.empty(count, 1024, dtype=torch.half, device="cuda")
            positions = torch.empty(count, dtype=torch.long, device="cuda")
            for tensor in (x, positions):
                torch._dynamo.mark_dynamic(tensor, 0)
            assert decoder(x, positions, None).shape == x.shape
    return len(graphs), [cubins(kernel) for kernel in kernels]


def cubins(kernel):
    """Its source, and its shared memory on this card and on each later one of that build."""
    first = kernel._precompile_config(kernel.configs[0]).kernel
    options = {"num_warps": first.metadata.num_warps, "num_stages": first.metadata.num_stages}
    shared = {mock.card.name: first.metadata.shared}
    for name in ("A100", "A10G", "L4") if mock.card.name == "H100" else ():
        target = GPUTarget("cuda", ARCHITECTURES[name], 32)
        shared[name] = triton.compile(first.src, target, options).metadata.shared
    assert first.asm["cubin"]
    return kernel.fn.src, shared


@pytest.mark.parametrize("card", ["T4", "H100"])
def test_any_batch_takes_the_same_whole_graphs_and_their_kernels_compile(folder, card):
    (model,) = weightless.shipped("florence", folder)[1]
    # A downsampling and a pair for each of four stages, then the decoder. The stages are alike but
    # for their sizes, so only the third, which has nine of the twelve pairs, is taken further.
    graphs, kernels = mock.on(card, trace, model, {4, 5, 8})
    assert graphs == 9
    assert len(kernels) > 10
    for source, shared in kernels:
        assert "tl.dot" not in source  # Triton would use no tensor cores on a T4; cuBLAS does
        assert all(size <= mock.KINDS[name].shared_kib * 1024 for name, size in shared.items())
