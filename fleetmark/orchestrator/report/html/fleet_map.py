"""Lays the fleet out by pool and host, with a cell for each device."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.history.records import DeviceHistory, History, Trend
from fleetmark.orchestrator.model.formatting import natural_order
from fleetmark.orchestrator.report.wording.history_text import TREND_NAMES

# In a larger fleet, only the hosts that need attention are named, and the rest are drawn small.
MAX_NAMED_HOSTS = 72
# Beyond this many, small cells are only counted, so that the file stays small.
MAX_SMALL_CELLS = 10_000
# A host has no more. An import that names no hosts does, and its cells are drawn small.
MAX_CELLS_OF_HOST = 64


class Mark(NamedTuple):
    """How one state of a device is drawn. The symbol says all that the colour does."""

    tone: str  # a CSS class
    symbol: str
    name: str


VERDICT_MARKS = {
    Verdict.FAIL: Mark("bad", "✕", "fail"),
    Verdict.NOT_MEASURED: Mark("unknown", "?", "not fully measured"),
    Verdict.WARN: Mark("caution", "!", "warning"),
    Verdict.PASS: Mark("good", "✓", "pass"),
}
TREND_MARKS = {
    Trend.GONE: Mark("bad", "✕", "gone"),
    Trend.STEP: Mark("bad", "▼", TREND_NAMES[Trend.STEP]),
    Trend.DECLINING: Mark("bad", "↘", TREND_NAMES[Trend.DECLINING]),
    Trend.NEW: Mark("unknown", "+", "new"),
    Trend.STEADY: Mark("good", "✓", "steady"),
}
# A device that is steady against its own pool is not always a good one.
STEADY_BUT_FAILING = Mark("bad", "!", "steady, but fails")
SLOWER_WITH_POOL = Mark("caution", "⇊", "slower with its whole pool")
NO_RECENT_RESULT = Mark("unknown", "?", "not judged lately")


class Cell(NamedTuple):
    """One device."""

    pool: str
    host: str | None
    slot: str  # orders the devices of a host
    label: str
    mark: Mark


@dataclass(frozen=True)
class Host:
    """The devices of one host in one pool, or all of a pool's whose host is not known."""

    name: str | None
    cells: list[Cell]

    @property
    def is_good(self) -> bool:
        return all(cell.mark.tone == "good" for cell in self.cells)

    @property
    def is_crowded(self) -> bool:
        return len(self.cells) > MAX_CELLS_OF_HOST


@dataclass(frozen=True)
class PoolMap:
    """One pool's hosts."""

    pool: str
    devices: int
    named: list[Host]
    small: list[Host]
    not_drawn: int  # devices


@dataclass(frozen=True)
class FleetMap:
    """All the pools, and how many devices have each mark."""

    pools: list[PoolMap]
    legend: list[tuple[Mark, int]]


def of_verdicts(assessment: Assessment) -> FleetMap:
    """Map what `check` says of each device."""
    cells = []
    for judgement in assessment.judgements:
        if device := judgement.device:
            label = f"{device.device_id}, serial {device.serial}" if device.serial else device.device_id
            slot = device.pci_address or device.device_id
            cells.append(Cell(device.pool, device.host, slot, label, VERDICT_MARKS[judgement.verdict]))
    return _fleet_map(cells, list(VERDICT_MARKS.values()))


def of_trends(history: History, assessment: Assessment) -> FleetMap:
    """Map what `history` says of each device. A card that was replaced has left its slot."""
    rejected = set(assessment.rejected_ids)
    cells = []
    for past in history.devices:
        if past.successor:
            continue
        device = past.device
        slot = device.pci_address or device.device_id
        mark = _trend_mark(past, fails=device.device_id in rejected)
        cells.append(Cell(device.pool, device.host, slot, device.device_id, mark))
    *changed, steady = TREND_MARKS.values()
    return _fleet_map(cells, [*changed, STEADY_BUT_FAILING, SLOWER_WITH_POOL, NO_RECENT_RESULT, steady])


def _trend_mark(past: DeviceHistory, fails: bool) -> Mark:
    if past.trend != Trend.STEADY:
        return TREND_MARKS[past.trend]
    if fails:
        return STEADY_BUT_FAILING
    if past.pool_step:
        return SLOWER_WITH_POOL
    return TREND_MARKS[Trend.STEADY] if past.is_current else NO_RECENT_RESULT


def _fleet_map(cells: list[Cell], gravest_first: Sequence[Mark]) -> FleetMap:
    hosts = _hosts(cells)

    def gravity(host: Host) -> int:
        return min(gravest_first.index(cell.mark) for cell in host.cells)

    named = hosts
    if len(hosts) > MAX_NAMED_HOSTS:
        hosts = sorted(hosts, key=gravity)
        named = [host for host in hosts[:MAX_NAMED_HOSTS] if not host.is_good]
    named_by_pool, others_by_pool = _by_pool(named), _by_pool(hosts[len(named) :])

    sizes, counts = Counter(cell.pool for cell in cells), Counter(cell.mark for cell in cells)
    pools = []
    for pool in sorted(sizes):
        # Each pool has its share of the cells.
        room = MAX_SMALL_CELLS * sizes[pool] // len(cells)
        shown = [_within(host, MAX_SMALL_CELLS, gravest_first) for host in named_by_pool[pool]]
        small = []
        for host in others_by_pool[pool]:
            room -= len(host.cells)
            if room >= 0:
                small.append(host)
        drawn = sum(len(host.cells) for host in [*shown, *small])
        pools.append(PoolMap(pool, sizes[pool], shown, small, sizes[pool] - drawn))
    return FleetMap(pools, [(mark, counts[mark]) for mark in gravest_first if counts[mark]])


def _hosts(cells: Iterable[Cell]) -> list[Host]:
    """Group the cells by pool and host, in the order of their names."""
    by_host = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: (_natural_order(cell.host or ""), _natural_order(cell.slot))):
        by_host[cell.pool, cell.host or None].append(cell)
    return [Host(name, members) for (_, name), members in by_host.items()]


def _by_pool(hosts: Iterable[Host]) -> defaultdict[str, list[Host]]:
    by_pool = defaultdict(list)
    for host in hosts:
        by_pool[host.cells[0].pool].append(host)
    return by_pool


def _within(host: Host, limit: int, gravest_first: Sequence[Mark]) -> Host:
    """Put a crowded host's gravest cells first, and keep no more than `limit`."""
    if not host.is_crowded:
        return host
    return Host(host.name, sorted(host.cells, key=lambda cell: gravest_first.index(cell.mark))[:limit])


def _natural_order(name: str) -> str:
    """Return a key that sorts node2 before node10. A PCI address is hexadecimal, and sorts as it is."""
    if re.fullmatch(r"[0-9A-Fa-f]+(:[0-9A-Fa-f]{2})+\.\d", name):
        return name.lower()
    return natural_order(name)
