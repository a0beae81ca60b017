"""Reads what NVIDIA's driver wrote to the kernel log: errors of GPUs and switches, and failures to start."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from fleetmark.orchestrator.node.checks.health_recorder import Key, Values
from fleetmark.orchestrator.node.hardware import pci
from fleetmark.orchestrator.node.hardware.nvidia.xids import as_values

PATH = Path("/dev/kmsg")
READ_BYTES = 1 << 20
FALLEN_OFF_THE_BUS = 79

ADDRESS = r"((?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"  # an Xid's has no function number
XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{ADDRESS}[^)]*\): (\d+)(.*)")
FATAL = re.compile(r"\sFatal\s+XC\d")  # an NVLink error's own word for it; the other is Nonfatal
FALLEN = re.compile(rf"NVRM: (?!Xid).*?\b{ADDRESS}\b.*fallen off the bus")
FAILED_START = re.compile(rf"NVRM: GPU {ADDRESS}\.\d: RmInitAdapter failed")
# The lines that follow one of these repeat its number, without the word.
FATAL_SWITCH_ERROR = re.compile(r"SXid \(PCI:[^)]*\): (\d+), Fatal")


class KernelLog:
    """Counts the driver's reports, by PCI address. It reads the whole log once, and then only what is new."""

    def __init__(self) -> None:
        self.xids: dict[str, Counter[int]] = defaultdict(Counter)
        self.fatal_xids: dict[str, Counter[int]] = defaultdict(Counter)
        self.failed_starts: Counter[str] = Counter()
        self.fatal_switch_errors: Counter[int] = Counter()
        self._file: Any = None

    def update(self) -> None:
        """Take in the new records. Raises OSError where the log is hidden, as in most containers."""
        if self._file is None:
            # Without a buffer, each read gives one record, or None at the end.
            self._file = open(PATH, "rb", 0, opener=_without_waiting)  # noqa: SIM115
        while records := self._next_records():
            for address, xid, rest in XID.findall(records):
                self.xids[pci.normalized(address)][int(xid)] += 1
                if FATAL.search(rest):
                    self.fatal_xids[pci.normalized(address)][int(xid)] += 1
            for address in FALLEN.findall(records):
                self.xids[pci.normalized(address)][FALLEN_OFF_THE_BUS] += 1
            self.failed_starts.update(map(pci.normalized, FAILED_START.findall(records)))
            self.fatal_switch_errors.update(map(int, FATAL_SWITCH_ERROR.findall(records)))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _next_records(self) -> str:
        while True:
            try:
                return (self._file.read(READ_BYTES) or b"").decode(errors="replace")
            except BrokenPipeError:  # the kernel has overwritten what was unread, and goes on after it
                continue


class GpuLog:
    """The health signals that the log has for one GPU. An error of a switch counts for all of its node."""

    def __init__(self, pci_address: str | None) -> None:
        self._pci_address = pci_address
        self._log = KernelLog()

    def read(self) -> Values:
        if not self._pci_address:
            raise ValueError("the GPU's PCI address is not known")
        log, address = self._log, pci.normalized(self._pci_address)
        log.update()
        return {
            **as_values("logged_xid", log.xids[address]),
            **as_values("fatal_xid", log.fatal_xids[address]),
            **as_values("fatal_sxid", log.fatal_switch_errors),
            Key("failed_starts"): log.failed_starts[address],
        }


def failed_gpus() -> dict[str, str]:
    """Describe the failure of each GPU that fell off the bus or did not start, by PCI address."""
    with contextlib.closing(KernelLog()) as log, contextlib.suppress(OSError):
        log.update()
    fallen = [address for address, xids in log.xids.items() if xids[FALLEN_OFF_THE_BUS]]
    not_started = dict.fromkeys(log.failed_starts, "did not start (RmInitAdapter failed)")
    return not_started | dict.fromkeys(fallen, "fell off the bus")


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)
