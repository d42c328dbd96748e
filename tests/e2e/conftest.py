import pytest

from tests.support import DATA, DOCLING, serving


@pytest.fixture(scope="package")
def http(florence, dots):
    """One service for all these tests, since a start takes over a minute."""
    models = [
        {"source": str(florence), "name": "generated", "aliases": ["eyes"]},
        {"source": DOCLING, "name": "docling"},
        {"source": str(dots), "name": "dots", "aliases": ["model"]},
    ]
    if DATA:
        models.append({"source": str(DATA / "florence-2-tiny"), "name": "tiny"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", "false")  # users need no C++ compiler
        with serving(*models, limits={"request_bytes": 20_000_000}) as http:
            yield http
