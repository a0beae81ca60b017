"""Says which runs a report is of: in one line for its top, and in a table for its end."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetDevice
from fleetmark.orchestrator.model.formatting import count, listed
from fleetmark.orchestrator.model.run import Run


class RunLine(NamedTuple):
    """One run."""

    run_id: str
    source: str  # its sweep, or the file that it was imported from
    label: str
    started: str
    state: str


def scope(runs: Sequence[Run], devices: Collection[FleetDevice]) -> list[str]:
    """Return a few short facts: the devices, the pools, the sweeps and the dates."""
    hosts = {device.host for device in devices}
    size = count(len(devices), "device")
    facts = [f"{size} on {count(len(hosts), 'host')}" if hosts and all(hosts) else size]
    facts.append(listed(sorted({device.pool for device in devices})))
    measured = [run for run in runs if not run.is_imported]
    if sweeps := listed(filter(None, map(_sweep, measured))):
        facts.append(f"{count(len(measured), 'run')}: {sweeps}")
    if dates := sorted({run.started_at.date().isoformat() for run in measured if run.started_at}):
        facts.append(dates[0] if len(dates) == 1 else f"{dates[0]} to {dates[-1]}")
    return [fact for fact in facts if fact]


def lines(runs: Sequence[Run]) -> list[RunLine]:
    """Describe each run."""
    return [
        RunLine(
            run_id=run.run_id,
            source=f"Imported from {run.manifest['imported_from']}" if run.is_imported else _sweep(run),
            label=run.label,
            started=f"{run.started_at:%Y-%m-%d %H:%M %Z}" if run.started_at else "",
            state=run.manifest.get("state", ""),
        )
        for run in runs
    ]


def _sweep(run: Run) -> str:
    return run.manifest.get("sweep", {}).get("name", "")
