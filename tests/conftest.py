import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from fleetmark.orchestrator.node.hardware.cpu.monitor import CpuMonitor
from tests.support import nvidia, site
from tests.support.site import sitecustomize  # noqa: F401  (this process gains from it too)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These take longest, and would hold up the end of a parallel run if they started late.
START_FIRST = (
    "cluster",
    "fleet/test_lost_nodes.py",
    "groups/test_failing_ranks.py",
    "preflight/test_ray_train.py",
    "cli/test_local_run.py",
    "rehearsal/test_as_a_job.py",
    "rehearsal/test_standard.py",
    "rehearsal/test_quick.py",
    "node/test_gpu_checks.py",
    "manual/test_guides.py",
    "analysis/test_fleet_record.py",
)


def pytest_configure(config):
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), site.FOLDER]))
    os.environ.pop("COLUMNS", None)  # it would wrap the sentences that tests look for
    # Linux shares the CPUs between sessions first, and each case process is a session. In one session,
    # the workers would leave a starting Ray so little time that it gave up.
    if hasattr(config, "workerinput"):
        os.setsid()
        # OpenMP's threads spin while they wait for each other, which on busy cores takes ten times as long.
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


def pytest_collection_finish():
    gc.freeze()  # or every collection walks through torch and Ray, which costs a sixth of a test of analysis
    gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the gpu tests where they would skip")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """In a parallel run, tests that share a cluster or a file's fixtures go to one worker."""
    for item in items:
        if "cluster" in item.fixturenames or item.get_closest_marker("alone"):
            item.add_marker("slow")
    if hasattr(config, "workerinput"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_group(item)))
        items.sort(key=lambda item: _group(item) not in START_FIRST)


def _group(item):
    return "cluster" if "cluster" in item.fixturenames else f"{item.path.parent.name}/{item.path.name}"


@pytest.fixture(autouse=True)
def _default_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture(autouse=True)
def _other_tests_are_no_competitors(request, monkeypatch):
    if not request.node.get_closest_marker("alone"):
        monkeypatch.setattr(CpuMonitor, "others_seconds", lambda _: 0.0)


@pytest.fixture(scope="session")
def nvidia_libraries(tmp_path_factory):
    return nvidia.build(tmp_path_factory.mktemp("nvidia"))


@pytest.fixture
def fake_node(tmp_path, nvidia_libraries, monkeypatch):
    """Gives this process, and those it starts, a node with these GPU models."""

    def make(*models):
        node = nvidia.FakeNode(tmp_path / "node", nvidia_libraries, models)
        node.enter(monkeypatch)
        return node

    return make
