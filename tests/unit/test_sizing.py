"""Shares, batches and Ray's settings. tests/cards shows that what is planned here fits."""

import asyncio
from types import SimpleNamespace

import pytest
import ray
from hypothesis import given
from hypothesis import strategies as st

from tests.support import qwen, weightless
from vlmserve.cli import servefile
from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.config import AppConfig, ModelConfig, Replicas
from vlmserve.deployments.pipeline.room import Room
from vlmserve.deployments.placement import sizing
from vlmserve.deployments.placement.cards import CARDS
from vlmserve.deployments.placement.cluster import Claim, Cluster, shortfall
from vlmserve.deployments.placement.shares import fewest_cards, gpu_shares
from vlmserve.deployments.placement.sizing import Size
from vlmserve.processors.families.dots.family import BUDGET, MIN_PIXELS, resized
from vlmserve.processors.messages import Job
from vlmserve.protocol.errors import ServeError

FLORENCE = "microsoft/Florence-2-large"


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weightless")

    def sized(card, source=FLORENCE, **keys):
        model = ServedModel.resolve(ModelConfig(source=weightless.stand_in(source, folder), **keys))
        return sizing.on_cards([model], CARDS[card], 1)[0] if card else sizing.on_cpu(model)

    return sized


def node(kind, cards):
    return {"GPU": cards, f"accelerator_type:{kind}": 1}


def test_batches_and_steps_grow_with_the_card(sized):
    sizes = [sized(card) for card in ("T4", "L4", "H100")]
    assert [size.step_tokens for size in sizes] == [4096, 6144, 20480]
    assert 250 < sizes[0].batch < sizes[1].batch < sizes[2].batch == 512
    assert sized("H100", gpu_share=0.1).batch < 100


def test_rays_settings_follow_the_batch(sized):
    size = sized("H100", engine={"max_num_seqs": 96})
    assert (size.batch, size.target, size.held, size.pages_in_flight) == (96, 72, 144, 96)
    assert [size.decoded_jobs(*counts) for counts in ((1, 1), (4, 1), (4, 2))] == [144, 576, 288]


def test_the_documented_keys_override(sized):
    size = sized("L4", replicas={"max": 2, "target": 900}, engine={"max_num_batched_tokens": 9000})
    assert (size.target, size.step_tokens) == (900, 9000)
    assert size.held > 900  # or no replica would ever be added
    assert sized("L4", engine={"kv_cache_memory_bytes": 2**30}).batch == 29
    assert sized("L4", engine={"gpu_memory_utilization": 0.3}).batch < sized("L4").batch / 3
    whole = {"enable_chunked_prefill": False, "max_model_len": 9000}
    assert sized(None, "Qwen/Qwen2.5-1.5B-Instruct", engine=whole).step_tokens == 9000


def test_a_batch_of_large_pages_fits_the_hosts_memory(sized):
    size = sized("H200", "rednote-hilab/dots.ocr", max_pixels=11_289_600)
    assert size.decoded_jobs(1, 1) * 3 * 11_289_600 < 4 * 2**30


def test_a_model_of_an_unknown_build_still_gets_a_batch(tmp_path):
    qwen.write_json(tmp_path, config={"model_type": "gpt2", "n_embd": 768, "n_layer": 12})
    qwen.save_tokenizer(tmp_path)
    models = [ServedModel.resolve(ModelConfig(source=str(tmp_path)))] * 2
    assert {(s.cards, s.batch) for s in sizing.on_cards(models, CARDS["L4"], 1)} == {(0.5, 512)}


@pytest.mark.parametrize(
    ("ranks", "needs", "cards", "shares"),
    [
        ([1], [0.1], 1, [1]),
        ([1, 1, 1], [0.5, 0.1, 0.1], 1, [0.6, 0.2, 0.2]),
        ([1, 1], [0.9, 0.6], 1, [0.6, 0.4]),  # each engine will say what it lacks
        ([1, 1], [0.5, 0.1], 2, [1, 1]),
        ([1, 1, 1, 1], [0.2] * 4, 2, [0.5] * 4),
        ([1, 1, 1], [0.2, 0.7, 0.4], 2, [0.4, 1, 0.6]),
        ([2, 1, 1], [0.1] * 3, 3, [2, 0.5, 0.5]),
        ([1], [0.1], 0, [1]),
    ],
)
def test_models_share_cards_only_when_they_must_and_by_need(ranks, needs, cards, shares):
    models = [ModelConfig(source="a", tensor_parallel_size=n) for n in ranks]
    assert gpu_shares(models, needs, cards) == shares


@given(st.lists(st.tuples(st.floats(0.01, 1.5), st.integers(0, 3)), min_size=1, max_size=6))
def test_a_cluster_that_grows_gives_each_model_what_it_needs(wishes):
    models = [ModelConfig(source="a", replicas={"min": n, "max": 4}) for _, n in wishes]
    needs = [need for need, _ in wishes]
    shares = fewest_cards(models, needs)
    assert all(
        min(need, 1) - 0.001 <= share <= 1 for need, share in zip(needs, shares, strict=True)
    )
    if sum(needs) <= 1 and all(n <= 1 for _, n in wishes):
        assert sum(shares) <= 1 + 1e-9


@pytest.mark.parametrize("name", [name for name in servefile.bundled() if "/" in name])
def test_gpu_configs_leave_sizes_to_us_and_a4_whole(name):
    for model in AppConfig.parse(servefile.args_of(servefile.load(name))).models:
        assert (model.gpu_share, model.engine) == (None, {})
        assert resized((1654, 2339), MIN_PIXELS, model.max_pixels or BUDGET) == (1652, 2352)


@pytest.mark.parametrize(
    ("name", "shares", "nodes", "words"),
    [
        ("gpu/l4", [0.6, 0.2, 0.2], [node("T4", 1)], "0.6 L4 cards"),
        ("gpu/l4", [0.6, 0.2, 0.2], [], "the cluster has 0"),
        ("gpu/multi-card", [2, 8], [node("H100", 4)] * 3, "nemo needs 8 H100 cards on one node"),
        ("gpu/multi-card", [2, 8], [node("H100", 8)], "asks for 10 in all"),
    ],
)
def test_asking_for_more_than_there_is_says_so(name, shares, nodes, words):
    assert words in shortfall(
        AppConfig.parse(servefile.args_of(servefile.load(name))), shares, nodes
    )


def test_claims_shrink_only_where_no_node_can_be_added():
    claim, laptop = Claim(1, 2), [{"CPU": 2, "memory": 4 * 2**30}]
    assert Cluster(laptop, True).granted(claim, [claim] * 4) == {"num_cpus": 1, "memory": 2**31}
    assert Cluster(laptop, False).granted(claim, [claim] * 4) == {"num_cpus": 0.25, "memory": 2**29}


def test_a_pod_that_is_not_kuberays_is_not_expected_to_grow(monkeypatch):
    monkeypatch.setattr(ray, "nodes", list)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    config = AppConfig.parse({"models": [{"source": "a"}]})
    assert not Cluster.found(config).grows
    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", "a-pod")
    assert Cluster.found(config).grows


def test_a_size_that_is_no_number_is_named():
    with pytest.raises(ServeError, match=r"`engine\.max_num_seqs` must be a number"):
        AppConfig.parse({"models": [{"source": "a", "engine": {"max_num_seqs": "many"}}]})


def test_a_backlog_is_let_in_as_replicas_come_up():
    async def scenario():
        states = SimpleNamespace(running={})
        size = Size(1, 64, 4096, Replicas(max=4))
        room = Room(SimpleNamespace(deployment="Engine"), size, states, None)

        async def work():
            async with room.entered(Job("a", (b"",)), None):
                await asyncio.Event().wait()

        async def inside():
            await asyncio.sleep(0.05)
            return room.limiter.borrowed_tokens

        jobs = [asyncio.create_task(work()) for _ in range(400)]
        assert await inside() == 96
        states.running = {"Engine": 3}
        jobs[0].cancel()
        assert await inside() == 288
        for job in jobs:  # those that wait, too
            job.cancel()
        assert await inside() == 0

    asyncio.run(scenario())
