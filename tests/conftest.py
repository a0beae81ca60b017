import ctypes

import pynvml
import pytest
from hypothesis import HealthCheck, settings

from tests.support import nvidia

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _default_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture(scope="session")
def nvidia_libraries(tmp_path_factory):
    return nvidia.build(tmp_path_factory.mktemp("nvidia"))


@pytest.fixture
def fake_node(tmp_path, nvidia_libraries, monkeypatch):
    """Gives this process, and those it starts, a node with these GPU models."""

    def make(*models):
        node = nvidia.FakeNode(tmp_path / "node", nvidia_libraries, models)
        for name, value in node.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(nvidia_libraries / "libnvidia-ml.so.1")))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        return node

    return make
