import hashlib
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import DATA

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.load_profile("seeded")
os.environ["VLLM_NO_USAGE_STATS"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).with_name("slow"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("VLMSERVE_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may skip here. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def data():
    if DATA is None:
        pytest.skip("VLMSERVE_TEST_DATA does not name the folder of outside test files")
    return DATA


@pytest.fixture(scope="session")
def dots(pytestconfig):
    """A generated dots.ocr that has learned a few answers. That takes a while, so it is kept."""
    from tests.support import dots, qwen

    recipe = [Path(module.__file__).read_text() for module in (dots, qwen)], dots.ANSWERS
    kept = pytestconfig.cache.mkdir("dots") / hashlib.sha256(repr(recipe).encode()).hexdigest()
    if not kept.exists():
        dots.save(Path(tempfile.mkdtemp(dir=kept.parent))).rename(kept)
    return kept


@pytest.fixture(scope="session")
def florence(tmp_path_factory):
    """A generated Florence-2, in Microsoft's layout, that has learned a few answers."""
    from tests.support import florence

    return florence.save_microsoft(florence.trained(), tmp_path_factory.mktemp("florence"))
