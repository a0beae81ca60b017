"""Follows a GPU for days. Each window's readings are judged, summed up and let go."""

import psutil

from fleetmark.orchestrator.node.checks import health, telemetry
from fleetmark.orchestrator.node.checks.gpu import GpuMonitor, GpuWatch
from fleetmark.orchestrator.node.checks.watch import Load, Observed
from fleetmark.orchestrator.node.nvml import Reading
from fleetmark.orchestrator.records import Flags, Row

MOST_KEPT = 1024
WEAR = ("corrected_ecc", "uncorrected_ecc", "remapped_rows")


class LongWatch(GpuWatch):
    def __init__(self, monitor: GpuMonitor) -> None:
        super().__init__(monitor)
        self._flags: Flags = {}
        self._metrics: dict[str, float] = {}
        self._wear: dict[str, int] | None = None
        self._seen: str | None = None  # an intruder
        self._history: list[Reading] = []  # the first reading, then one for each window or run of them
        self._windows, self._stride = 0, 1

    def tick(self, own: list[psutil.Process]) -> None:
        if self._wear is None:
            self._wear = self._monitor.gpu.wear()
        super().tick(own)

    def window(self, own: list[psutil.Process]) -> Row:
        self.tick(own)
        whole = self._digest()
        return {name: getattr(whole, name) for name in telemetry.SERIES}

    def finish(self, load: Load) -> Observed:
        if len(self._sightings) > 1:
            self._digest()
        observed, wear = super().finish(load), self._monitor.gpu.wear()
        before = self._wear or {}
        new = {name: max(0, wear[name] - before[name]) for name in WEAR if name in wear and name in before}
        flags = self._flags | observed.flags | health.wear(new, wear)
        if "throttled" in self._flags:
            flags["throttled"] = (
                f"{self._flags['throttled']} It began after {self._metrics['first_throttle_s']:,.1f} s."
            )
        whole_card = not self._monitor.device.parent_id
        columns = telemetry.summarise(self._history, load, whole_card) if self._history else {}
        metrics = self._metrics | {f"new_{name}": count for name, count in new.items()}
        return Observed(observed.columns | columns, flags, metrics=metrics)

    def _digest(self) -> Reading:
        readings = [sighting.reading for sighting in self._sightings]
        self._history = self._history or readings[:1]
        if "throttled" not in self._flags and health.throttle_causes(readings):
            first = next(r for n, r in enumerate(readings, 1) if health.throttle_causes(readings[:n]))
            self._metrics["first_throttle_s"] = first.at - self._history[0].at
        self._flags = health.faults(self._monitor.device, [*self._all, *readings], readings) | self._flags
        self._seen = self._during(None)

        whole = telemetry.merged(readings[1:])
        if self._windows % self._stride:
            self._history[-1] = telemetry.merged([self._history[-1], whole])
        else:
            self._history.append(whole)
        self._windows += 1
        if len(self._history) > MOST_KEPT:
            rest = self._history[1:]
            self._history[1:] = [telemetry.merged(rest[n : n + 2]) for n in range(0, len(rest), 2)]
            self._stride *= 2
        # The last reading stays, as some signs take two in a row.
        self._sightings, self._all = self._sightings[-1:], [self._before]
        self._pids = frozenset(filter(psutil.pid_exists, self._pids))
        return whole

    def _during(self, own_growth: int | None) -> str | None:
        return self._seen or super()._during(own_growth)
