import pytest

from tests.gpu.host import UNSHOWN, benchmark, with_weights
from tests.support import DOCLING


def test_the_benchmark_runs_beside_vllm_serve(tmp_path):
    if not with_weights({"source": DOCLING}, tmp_path):
        pytest.skip(UNSHOWN[-1])
    assert benchmark("docling", 2.5, tmp_path)["peer"].startswith("vllm serve")
