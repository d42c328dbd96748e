"""The plugin against transformers, token for token, on generated checkpoints."""

import pytest
import torch

from tests.support import florence, offline
from tests.support.florence import PROMPTS_AT_ONCE as PROMPTS
from tests.support.florence import reference

STEPS = 24


@pytest.fixture(scope="module")
def model():
    return florence.untrained(spread=0.4)


@pytest.fixture(scope="module")
def expected(model):
    ids = reference(model, STEPS)
    assert len({tuple(row) for row in ids}) > 9, "a mix-up must change the answers"
    return ids


def test_the_compiled_path_of_a_gpu_gives_the_same_tokens_and_is_kept(
    model, expected, tmp_path, monkeypatch
):
    folder, runs = florence.save_microsoft(model, tmp_path / "model"), []
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    for start in ("first", "second"):
        (tmp_path / start).mkdir()
        monkeypatch.setenv("TMPDIR", str(tmp_path / start))  # as under `vlmserve up`
        settings = {"enforce_eager": False, "max_num_batched_tokens": 8192}
        runs.append(offline.generate(tmp_path, folder, PROMPTS, STEPS, every=1, **settings))
    for found in runs:
        assert found.ids == expected
        # They came one a step. The first was admitted at once, and the others in two groups.
        assert found.first_steps == [0] + [9] * 9 + [18] * 2
        assert found.graphs == 8  # those of the start served every batch
    assert runs[0].compiled["fxgraph_cache_miss"] >= 8
    assert "fxgraph_cache_miss" not in runs[1].compiled


def test_native_layout_with_its_own_head_and_loud_untrained_rows(tmp_path):
    model = florence.untrained(spread=0.4)
    head = torch.randn_like(model.lm_head.weight)
    head[florence.IMAGE_ID :] *= 50
    model.lm_head.weight = torch.nn.Parameter(head)
    folder = florence.save_native(model, tmp_path / "model")
    assert offline.generate(tmp_path, folder, PROMPTS, STEPS).ids == reference(model, STEPS)


def test_in_microsofts_layout_preempted_requests_keep_their_own_images(model, tmp_path):
    folder = florence.save_microsoft(model, tmp_path / "model")
    # Five prompts fill the cache, so that their answers soon outgrow it.
    small = {"block_size": 32, "num_gpu_blocks_override": 106, "max_model_len": 128}
    found = offline.generate(tmp_path, folder, PROMPTS, 100, **small)
    assert found.preempted > 1
    assert found.graphs == 0  # by default, a CPU compiles nothing
    assert found.ids == reference(model, 100)
