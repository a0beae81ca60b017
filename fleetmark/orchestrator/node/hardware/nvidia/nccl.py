"""Sets NCCL's defaults, and records its version, its settings and the transports that it chose."""

import contextlib
import os
import re
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch.cuda.nccl

from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.secret_patterns import Name, kind_of
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.hardware.interface import CollectiveLibrary

# With cuMem host buffers, the first collective fails between GPUs that lack peer access, such as T4s.
DEFAULTS = {"NCCL_CUMEM_HOST_ENABLE": "0"}
# Such as "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/3/GDRDMA". The number is the network adapter's.
CONNECTION = re.compile(r" via (P2P|SHM|(?:COLL)?NET/[^/\n]+)(.*)")
NVLS = " NVLS comm "  # NVLink SHARP makes no connection, but logs its buffers
# With the source file, which torch's error leaves out. From NCCL 2.30 on, the function follows it.
WARNING = re.compile(r"\S+ (?:\(.*\) )?NCCL WARN .*")
TCP = "NET/Socket"
TCP_ADVICE = (
    "NCCL sent data over TCP sockets. If the nodes have InfiniBand or RoCE, "
    "install libibverbs1 and ibverbs-providers there, and check NCCL_IB_DISABLE."
)


class Nccl(CollectiveLibrary):
    """NCCL in one case: its settings, and the log that it writes."""

    def __init__(self, settings: str, log: Path) -> None:
        super().__init__("nccl")
        self._settings = settings
        self._log = log

    def columns(self) -> Measurement:
        version = ".".join(map(str, torch.cuda.nccl.version()))
        return Measurement(nccl_version=version, nccl_settings=self._settings)

    def add_transport(self, measurement: Measurement) -> Measurement:
        """Record the transports in the log. NCCL connects ranks only when they first exchange data."""
        used = transports(self._read_log())
        measurement = replace(measurement, nccl_transport=", ".join(used) or None)
        return measurement.with_flags({Flag.TCP_TRANSPORT: TCP_ADVICE}) if TCP in used else measurement

    def add_warning_to(self, error: Exception) -> None:
        """Append the first warning of the log to an error of NCCL's. Later ones mostly follow from it."""
        if "NCCL" in str(error) and (warning := WARNING.search(self._read_log())):
            error.args = (f"{error}\nNCCL's log: {warning[0]}",)

    def _read_log(self) -> str:
        # A user's log may be /dev/stdout, and reading that would never end.
        return host.read(self._log) if self._log.is_file() else ""


def transports(log: str) -> list[str]:
    """List the kinds of connection in NCCL's log, such as P2P, SHM, NET/Socket and NET/IB/GDRDMA."""
    kinds = {f"{kind}/GDRDMA" if "GDRDMA" in rest else kind for kind, rest in CONNECTION.findall(log)}
    return sorted(kinds | {"NVLS"} if NVLS in log else kinds)


@contextlib.contextmanager
def configured(loopback_interface: str | None = None) -> Iterator[Nccl]:
    """Apply the defaults and turn on NCCL's log, the only place where it names its transports."""
    # torch's watchdog would crash the ranks that wait for a dead one, and they would be blamed.
    os.environ.update(TORCH_NCCL_ASYNC_ERROR_HANDLING="0", TORCH_NCCL_ENABLE_MONITORING="0")
    if loopback_interface:  # among real interfaces, NCCL chooses well
        os.environ.setdefault("NCCL_SOCKET_IFNAME", loopback_interface)
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    settings = ", ".join(
        f"{name}={value if kind_of(name) == Name.ORDINARY else '…'}"
        for name, value in sorted(os.environ.items())
        if name.startswith("NCCL_") and not name.startswith("NCCL_DEBUG")
    )
    if pattern := os.environ.get("NCCL_DEBUG_FILE"):  # the user's own log stays as they asked for it
        os.environ.setdefault("NCCL_DEBUG", "INFO")
        short_host = socket.gethostname().partition(".")[0]
        yield Nccl(settings, Path(pattern.replace("%h", short_host).replace("%p", str(os.getpid()))))
        return
    with tempfile.TemporaryFile() as file:  # it has no name, so a killed case leaves nothing behind
        log = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        # INIT alone, since other subsystems write a line for each collective.
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT", NCCL_DEBUG_FILE=str(log))
        yield Nccl(settings, log)
