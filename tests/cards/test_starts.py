"""Every shipped config starts on its card at full size, and its fullest step fits its share.

The last tests put a fault back each, to show that these checks would find it.
"""

import math
import os
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from tests.cards import engine, mock, watch
from tests.support import ROOT, weightless
from vlmserve.cli import servefile
from vlmserve.deployments.engine.start import WITHOUT_NVCC
from vlmserve.deployments.placement import sizing
from vlmserve.deployments.placement.cards import card_here
from vlmserve.processors.families.footprint import GRAPH_BYTES

GIB = 2**30
STOCK_WORKER = "vllm.v1.worker.gpu_worker.Worker"
COSTLY = {"temperature": 0.7, "top_k": 50, "top_p": 0.9, "presence_penalty": 1, "logprobs": 20}
# Configs that name no card, each on the smallest that it fits. Some get an unusual one too.
UNNAMED = [("florence", "T4"), ("florence", "H100"), ("florence", "B200"), ("docling", "H100")]
UNNAMED += [("dots-ocr", "RTX 3060"), ("smolvlm", "T4"), ("qwen", "T4"), ("aya-vision", "L4")]
UNNAMED += [("nemo", "A100"), ("pixtral", "A100")]


def args_of(name):
    return servefile.args_of(servefile.load(name))


NAMED = [(n, args_of(n)["accelerator_type"]) for n in sorted(servefile.bundled()) if "/" in n]
CASES = [(n, card, m["name"]) for n, card in NAMED + UNNAMED for m in args_of(n)["models"]]


def run(models, name, fault=None):
    """Start one of the models, and fill its steps."""
    sizes = sizing.on_cards(models, card_here(), None)
    model, size = next(pair for pair in zip(models, sizes, strict=True) if pair[0].name == name)
    config = engine.config_for(model, size)
    config.load_config.load_format = "dummy"
    compilation, meter = config.compilation_config, watch.Meter()
    found = SimpleNamespace(size=size, dtype=config.model_config.dtype)
    found.tuned = compilation.mode.name, compilation.cudagraph_mode.name, config.use_v2_model_runner
    if fault:
        fault(config)
    with engine.started(config, "meta", meter) as started:
        core = started.engine_core.engine_core
        layers = config.compilation_config.static_forward_context.values()
        found.attention = {layer.attn_backend.get_name() for layer in layers}
        weights = core.model_executor.driver_worker.get_model().parameters()
        found.weights = sum(weight.nbytes for weight in weights)
        found.estimate = sizing.Needs(model, card_here()).split_width * model.spec.footprint.weights
        found.cache_tokens = config.cache_config.num_gpu_blocks * config.cache_config.block_size
        meter.waits.clear()
        caller = engine.Caller(model, started)
        fill(caller, size)
        started.step()
        found.admitted = len(core.scheduler.running)
        assert len(caller.answers()) == caller.sent
    found.peak, found.limit = meter.peak + GRAPH_BYTES, mock.card.limit
    found.waits = {wait for wait in meter.waits if wait[1].startswith(str(ROOT / "vlmserve_"))}
    return found


def fill(caller, size):
    """The largest input and then small ones, which vLLM's profile never mixes."""
    spec = caller.model.spec
    if spec.needs_image:
        large, small = (Image.new("RGB", (640, 480)),) * 2
    elif spec.sees:
        large, small = Image.new("RGB", (3400, 3400)), Image.new("RGB", (850, 1100))
    else:
        large = small = None
    caller.send(large, "a " * 400, max_tokens=2, **COSTLY)
    words = "a" if small else "a " * 1000
    tokens = caller.send(small, words, max_tokens=2)
    caller.send(small, words, copies=min(size.batch, size.step_tokens // tokens), max_tokens=2)


def started(folder, config, card, name, fault=None):
    return mock.on(card, run, weightless.shipped(config, folder)[1], name, fault)


def test_no_shipped_config_is_left_out():
    assert {name for name, _, _ in CASES} == set(servefile.bundled())


@pytest.mark.parametrize(("config", "card", "name"), CASES)
def test_it_starts_and_its_fullest_step_fits(folder, config, card, name):
    found = started(folder, config, card, name)
    print(found)
    share = min(found.size.cards, 1) * mock.KINDS[card].mib * 2**20
    assert found.peak <= found.limit <= share - sizing.DRIVER_GIB * GIB + 1
    assert found.waits == set()
    graphs = "FULL_DECODE_ONLY" if name == "florence" else "FULL_AND_PIECEWISE"
    assert found.tuned == ("VLLM_COMPILE", graphs, True)
    assert not any("FLASHINFER" in backend for backend in found.attention)  # it needs nvcc
    assert found.estimate == pytest.approx(found.weights, rel=0.12)
    if card == "T4":
        assert found.dtype == (torch.float32 if name == "docling" else torch.float16)
    # The batch that Ray is told of is one that the cache holds.
    models = {model.name: model for model in weightless.shipped(config, folder)[1]}
    usual = models[name].spec.footprint.usual_tokens
    assert found.cache_tokens / usual > 0.85 * found.size.batch or found.size.batch == 8
    if (config, card) == ("florence", "H100"):
        assert (found.size.batch, found.size.step_tokens, found.admitted) == (512, 20480, 34)


def a_neighbour_ends(config):
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    mock.card.neighbours, profile = 10 * GIB, GPUModelRunner.profile_run

    def meanwhile(*args, **kwargs):
        mock.card.neighbours = 0
        profile(*args, **kwargs)

    GPUModelRunner.profile_run = meanwhile


def test_a_neighbour_that_ends_meanwhile_does_not_swell_the_cache(folder):
    found = started(folder, "gpu/l4", "L4", "florence", a_neighbour_ends)
    assert 0.85 * found.limit < found.peak <= found.limit


def test_a_model_that_is_too_large_says_what_to_change(folder):
    with pytest.raises(ValueError, match=r"it needs 2\d\.\d GiB .* `tensor_parallel_size`"):
        started(folder, "nemo", "L4", "nemo")


def stock_worker(config):
    config.parallel_config.worker_cls = STOCK_WORKER
    a_neighbour_ends(config)


def flashinfer_sampler(config):
    config.parallel_config.worker_cls = STOCK_WORKER
    del os.environ[WITHOUT_NVCC[0]]


@pytest.mark.parametrize(
    ("fault", "words"),
    [(stock_worker, "Error in memory profiling"), (flashinfer_sampler, "nvcc|/nowhere")],
)
def test_a_fault_that_stops_the_start_is_found(folder, fault, words):
    with pytest.raises(Exception, match=words):
        started(folder, "gpu/l4", "L4", "florence", fault)


def one_image_profiled(config):
    from vlmserve_models.florence2 import model

    model.PROFILED = None


def all_pages_at_once(config):
    from vlmserve_models.idefics3 import Idefics3FromPages, tiles_of

    def embed(self, pixels, plan, **kwargs):
        pages = [tiles_of(p, sizes.tolist(), 512) for p, sizes in zip(pixels, plan, strict=True)]
        states = self._encode(torch.cat(pages)).split([len(page) for page in pages])
        return [page.flatten(0, 1) for page in states]

    Idefics3FromPages.embed_multimodal = embed
    config.cache_config.gpu_memory_utilization = 0.85 * 0.08


def test_a_step_that_outgrows_its_share_is_found(folder):
    found = started(folder, "gpu/h100", "H100", "florence", one_image_profiled)
    assert found.peak > found.limit
    with pytest.raises(ValueError, match="before any cache"):
        started(folder, "gpu/h100", "H100", "docling", all_pages_at_once)


def small_steps_and_a_blocking_copy(config):
    from vlmserve_models.florence2 import bart

    config.scheduler_config.max_num_encoder_input_tokens = 2048
    bart.async_tensor_h2d = lambda data, device: torch.tensor(data, device=device)
    watch.OUT_OF_SIGHT.add("test_starts.py")


def test_small_steps_and_a_blocking_copy_are_found(folder):
    found = started(folder, "florence", "H100", "florence", small_steps_and_a_blocking_copy)
    assert found.admitted <= math.ceil(2048 / 590)
    ((what, where),) = found.waits
    assert (what, "bart.py" in where) == ("a blocking copy", True)
