from tests.gpu.host import CARD, benchmark


def test_the_benchmark_runs_beside_transformers(tmp_path):
    row = benchmark("florence-large" if CARD else "florence-base", 2.4, tmp_path)
    assert row["peer"].startswith("transformers, batch")
