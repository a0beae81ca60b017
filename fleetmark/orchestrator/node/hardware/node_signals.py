"""Reads a node's health signals from sysfs: its network ports, fans and power supplies."""

import ctypes
import os
import re
from functools import cache
from pathlib import Path

from fleetmark.orchestrator.model.health import RDMA_IS_OPEN
from fleetmark.orchestrator.node.checks.health_recorder import Key, Reader, Unchecked, Value, Values
from fleetmark.orchestrator.node.hardware.host import read

ADAPTERS = Path("/sys/class/infiniband")
INTERFACES = Path("/sys/class/net")
PCI_DEVICES = Path("/sys/bus/pci/devices")
INFINIBAND_CLASS = "0x0207"
# What a hypervisor's adapter states as its speed is no limit, and no promise.
VIRTUAL_DRIVERS = re.compile(r"virtio_net|hv_netvsc|vmxnet3|vif|ena|gve|iavf|\w+vf")
VERBS_LIBRARY = "libibverbs.so.1"
SENSOR_CHIPS = Path("/sys/class/hwmon")
# RoCE has two GIDs for the link-local address, and then two for its first IP address.
FIRST_GIDS = 4
NOT_READABLE = Unchecked("not readable")


def ports() -> Values:
    """Read each RDMA port, as the part `mlx5_0:1`."""
    folders = sorted(ADAPTERS.glob("*/ports/*"))
    values: Values = {Key("ports"): len(folders) or Unchecked("no InfiniBand or RoCE port is visible")}
    for port in folders:
        name = f"{port.parents[1].name}:{port.name}"
        values |= {Key(signal, name): value for signal, value in _port(port).items()}
    return values


def _port(port: Path) -> dict[str, Value]:
    adapter = port.parents[1]
    return {
        "port_state": _text(port / "state"),
        "port_physical_state": _text(port / "phys_state"),
        "port_layer": _text(port / "link_layer"),
        "port_rate": _number(port / "rate"),
        "port_gids": _gids(port),
        # A virtual function has no link of its own, and says 0 or 255.
        "port_pcie_width": _width(adapter / "device" / "current_link_width"),
        "port_max_pcie_width": _width(adapter / "device" / "max_link_width"),
        "port_firmware": read(adapter / "fw_ver") or NOT_READABLE,
        "port_flaps": _number(port / "counters" / "link_downed"),
        "port_symbol_errors": _number(port / "counters" / "symbol_error"),
    }


def _text(file: Path) -> Value:
    """Read a word, without the number that comes first in `4: ACTIVE`."""
    return read(file).rpartition(": ")[2] or NOT_READABLE


def _number(file: Path) -> Value:
    """Read the number that a file begins with, as in `400 Gb/sec (4X NDR)`."""
    match = re.match(r"\d+(\.\d+)?", read(file))
    return float(match[0]) if match else NOT_READABLE


def _width(file: Path) -> Value:
    lanes = _number(file)
    return lanes if lanes in (1, 2, 4, 8, 12, 16, 32) else NOT_READABLE


def _gids(port: Path) -> Value:
    """Count the first GIDs that are set. An empty one may still have a prefix, as `fe80::` has."""
    gids = [gid for index in range(FIRST_GIDS) if (gid := read(port / "gids" / str(index)))]
    return sum(not gid.endswith(":0000:0000:0000:0000") for gid in gids) if gids else NOT_READABLE


def other_networking() -> Values:
    """Read what tells whether TCP is the best that a node can do, and what would keep NCCL from RDMA."""
    values: Values = {}
    for interface in sorted(INTERFACES.glob("*")):
        driver, megabits = interface / "device" / "driver", _number(interface / "speed")
        is_virtual = VIRTUAL_DRIVERS.fullmatch(driver.resolve().name) or (driver.parent / "physfn").exists()
        is_ethernet = read(interface / "type") == "1" and read(interface / "operstate") == "up"
        if is_ethernet and driver.exists() and not is_virtual and isinstance(megabits, float) and megabits:
            values[Key("ethernet_rate", interface.name)] = megabits / 1000
    has_ports = any(ADAPTERS.glob("*/ports/*"))
    if has_ports:
        values[Key("rdma_access")] = _rdma_obstacle() or RDMA_IS_OPEN
    elif adapters := _infiniband_adapters(PCI_DEVICES):
        values[Key("driverless_adapters")] = adapters
    return values


@cache
def _infiniband_adapters(bus: Path) -> int:
    return sum(read(file).startswith(INFINIBAND_CLASS) for file in bus.glob("*/class"))


def _rdma_obstacle() -> str | None:
    """Look for RDMA devices as NCCL does, and say why it would find none."""
    if os.environ.get("NCCL_IB_DISABLE") == "1":
        return "NCCL_IB_DISABLE=1 is set"
    if os.environ.get("NCCL_NET", "").lower() == "socket":
        return "NCCL_NET=Socket is set"
    return _verbs_obstacle(VERBS_LIBRARY)


@cache
def _verbs_obstacle(library: str) -> str | None:
    try:
        verbs = ctypes.CDLL(library)
    except OSError:
        return "libibverbs is not installed"
    number = ctypes.c_int(0)
    verbs.ibv_get_device_list.restype = ctypes.c_void_p
    if devices := verbs.ibv_get_device_list(ctypes.byref(number)):
        verbs.ibv_free_device_list(ctypes.c_void_p(devices))
    return None if number.value > 0 else "libibverbs finds no adapter"


def fan_alarms() -> Values:
    """Read each fan's alarm. An empty header has one too, so an alarm with no minimum speed is left out."""
    files = [
        file
        for file in SENSOR_CHIPS.glob("*/fan*_alarm")
        if read(file.with_name(f"{file.name.partition('_')[0]}_min")) != "0"
    ]
    return _alarms("fan_alarm", [*files, *SENSOR_CHIPS.glob("*/fan*_fault")])


def power_supply_alarms() -> Values:
    """Read the alarms of PMBus chips, which label their input `vin`. A board's own are often not wired."""
    chips = {label.parent for label in SENSOR_CHIPS.glob("*/in*_label") if read(label) == "vin"}
    files = [file for chip in chips for file in chip.glob("*_alarm") if not file.name.startswith("fan")]
    return _alarms("power_supply_alarm", files)


def _alarms(signal: str, files: list[Path]) -> Values:
    """Count the alarms that are raised, and list those as parts."""
    states = {file: state for file in sorted(files) if (state := read(file))}
    if not states:
        return {Key(signal): Unchecked("hwmon has none")}
    raised: Values = {
        Key(signal, f"{file.name} of {read(file.with_name('name'))} ({file.parent.name})"): 1
        for file, state in states.items()
        if state != "0"
    }
    return {Key(signal): len(raised)} | raised


READERS: dict[str, Reader] = {
    "ports": ports,
    "ethernet_rate": other_networking,
    "fan_alarm": fan_alarms,
    "power_supply_alarm": power_supply_alarms,
}
