import pytest

from fleetmark.orchestrator.node.hardware import node_signals
from fleetmark.orchestrator.node.hardware.nvidia import kernel_log, monitor
from tests.support.health import HEALTHY


@pytest.fixture(autouse=True)
def made_up_system(tmp_path, monkeypatch):
    monkeypatch.setattr(node_signals, "ADAPTERS", tmp_path / "infiniband")
    monkeypatch.setattr(node_signals, "SENSOR_CHIPS", tmp_path / "hwmon")
    monkeypatch.setattr(node_signals, "INTERFACES", tmp_path / "net")
    monkeypatch.setattr(node_signals, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(kernel_log, "PATH", tmp_path / "kmsg")
    monkeypatch.setattr(monitor, "SETTLE_SECONDS", 0.05)
    kernel_log.PATH.touch()


@pytest.fixture
def gpus_of(fake_node):
    """Makes a node of healthy GPUs of one model, with every signal supported."""

    def make(model="A100", count=3, **fields):
        gpus = fake_node(*[model] * count).gpus
        for gpu in gpus:
            gpu.set(**HEALTHY | fields)
        return gpus

    return make
