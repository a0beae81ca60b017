"""Stands in for a GPU that can't be described, so that it still gets its rows."""

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.hardware.host import HostFacts

UNKNOWN_GPU = "unknown GPU"


def missing_gpu(host: HostFacts, index: int, status: Status, why: str) -> DeviceInfo:
    """Describe a GPU whose UUID can't be read, by its host and index."""
    return DeviceInfo(
        device_id=f"{host['host']}:{index}",
        kind="gpu",
        name=UNKNOWN_GPU,
        pool=UNKNOWN_GPU,
        index=index,
        slot=str(index),
        fault_status=status,
        fault=why,
        **host,
    )
