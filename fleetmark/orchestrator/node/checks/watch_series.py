"""Follows a device through a case that has several parts, each with a row of its own."""

from collections.abc import Callable, Sequence

import psutil

from fleetmark.orchestrator.model.measurement import TelemetryPoint
from fleetmark.orchestrator.node.checks.monitoring import Activity, Observations, Watch


class WatchSeries(Watch):
    """Gives each part a watch of its own, and so its own power, energy and contention."""

    def __init__(self, start_watch: Callable[[], Watch]) -> None:
        self._start_watch = start_watch
        self._watches = [start_watch()]

    def tick(self, processes: list[psutil.Process]) -> None:
        self._watches[-1].tick(processes)

    def start_sampling(self, processes: list[psutil.Process]) -> None:
        self._watches[-1].start_sampling(processes)

    def speed_period(self) -> float:
        return self._watches[-1].speed_period()

    def stop_sampling(self, processes: list[psutil.Process], queued_seconds: float = 0.0) -> None:
        self._watches[-1].stop_sampling(processes, queued_seconds)

    def end_window(self, processes: list[psutil.Process]) -> TelemetryPoint:
        return self._watches[-1].end_window(processes)

    def end_part(self) -> None:
        self._watches.append(self._start_watch())

    def finish_each(self, activities: Sequence[Activity]) -> list[Observations]:
        """Sum up each part that ended, and then the rest of the case."""
        return [watch.finish(activity) for watch, activity in zip(self._watches, activities, strict=True)]
