import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import DATA

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.load_profile("seeded")
os.environ["VLLM_NO_USAGE_STATS"] = "1"
MOSTLY_WAITING = {"autoscaling", "cluster", "kubernetes", "resilience"}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).with_name("slow"):
            item.add_marker(pytest.mark.slow)
            if item.path.stem.removeprefix("test_") in MOSTLY_WAITING:
                item.add_marker(pytest.mark.waits)


@pytest.fixture(scope="session")
def data():
    if DATA is None:
        pytest.skip("VLMSERVE_TEST_DATA does not name the folder of outside test files")
    return DATA


@pytest.fixture(scope="session")
def dots(tmp_path_factory):
    """A generated dots.ocr that has learned a few answers."""
    from tests.support import dots

    return dots.save(tmp_path_factory.mktemp("dots"))


@pytest.fixture(scope="session")
def florence(tmp_path_factory):
    """A generated Florence-2, in Microsoft's layout, that has learned a few answers."""
    from tests.support import florence

    return florence.save_microsoft(florence.trained(), tmp_path_factory.mktemp("florence"))
