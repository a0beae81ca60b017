"""Sums up a device's health readings: the last value of each signal, and what grew during its cases."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetmark.orchestrator.model.device import DeviceInfo

ACTIVE = "ACTIVE"
# These counters stop here, and then show nothing more.
CEILINGS = {"port_flaps": 0xFF, "port_symbol_errors": 0xFFFF}


class Row(NamedTuple):
    """The columns of a `HealthReading` that are judged. A large fleet has a million of these."""

    signal: str
    part: str
    before: float | None
    after: float | None
    growth: float | None
    text_before: str | None
    text: str | None
    unchecked: str | None
    seconds: float
    case: str | None
    read_at: int  # in microseconds of Unix time, which is quicker to make than a datetime


@dataclass
class DeviceHealth:
    """What is known of one device: the states of its newest run, and the events that no re-test cleared."""

    device_id: str
    info: DeviceInfo
    power_limit_w: float | None = None  # the lowest of its newest run
    loaded_pcie_width: float | None = None  # the highest under load, as is the generation
    loaded_pcie_gen: float | None = None
    values: dict[str, float | str] = field(default_factory=dict)  # of the signals that have no parts
    parts: dict[str, dict[str, float | str]] = field(default_factory=dict)  # by signal, and then by part
    unchecked: set[str] = field(default_factory=set)
    events: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))  # of growth, by signal
    once_active_ports: set[str] = field(default_factory=set)
    is_recorded: bool = False

    def number(self, signal: str) -> float | None:
        value = self.values.get(signal)
        return None if isinstance(value, str) else value

    def add_run(self, rows: Iterable[Row], is_mended: Callable[[Row], bool] = lambda _: False) -> None:
        """Take in a newer run's rows, oldest first. A state stands until its signal is read again."""
        self.parts, self.once_active_ports, self.is_recorded = defaultdict(dict), set(), True
        is_unchecked = {}
        for row in rows:
            value = row.after if row.text is None else row.text
            if not row.part or row.signal.startswith("port_"):
                is_unchecked[row.signal, row.part] = value is None or value == CEILINGS.get(row.signal)
            if row.signal == "port_state" and ACTIVE in (row.text_before, row.text):
                self.once_active_ports.add(row.part)
            if row.signal == "port_state" and value is None and row.part in self.once_active_ports:
                value = "gone"
            if value is None:
                continue
            if row.part:
                self.parts[row.signal][row.part] = value
            else:
                self.values[row.signal] = value
            # A live Xid is always of this run, even if it came between two cases.
            if (row.growth or (row.signal == "xid" and row.part)) and not is_mended(row):
                self.events[row.signal].append(row)
        self.unchecked = {signal for (signal, _), is_so in is_unchecked.items() if is_so}
        # A card either remaps rows or retires pages.
        if "remapped_rows" in self.values:
            self.unchecked -= {"retired_pages", "retirement_pending"}
        elif "retired_pages" in self.values:
            self.unchecked.discard("remapped_rows")
