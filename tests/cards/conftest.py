"""These tests need vLLM's GPU build, and no card: make test-cards"""

import os
import tempfile

import pytest

from tests.cards import mock

# As in the image: no nvcc and no C++ compiler.
os.environ.update(CUDA_HOME="/nowhere", CXX="false", VLLM_LOGGING_LEVEL="WARNING")
os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")  # threads survive no fork
if "TRITON_INTERPRET" not in os.environ:  # else this is a test's own subprocess
    CACHES = tempfile.TemporaryDirectory(prefix="vlmserve-cards-")
    for name in ("VLLM_CACHE_ROOT", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[name] = CACHES.name
mock.load_vllm()


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """For the models' configs and tokenizers."""
    return tmp_path_factory.mktemp("weightless")
